"""Posteriors of earlier formats, rewritten in today's, so that no other module knows those.

Formats 1 and 2 have one layout, and differ only in the checksum. A formula carries the version of
its own notation, which the formula package reads. Beliefs and networks have had one layout only.
"""

import copy

from posteriori import storage
from posteriori.data.zones import UTC
from posteriori.notes import Topic
from posteriori.posterior.files.packing import pack

# Formats 1 and 2 called a conjugate block by the name that its class had then.
_BLOCK_TAGS_OF_FORMAT_2 = {
    "Proportions": "proportions",
    "Rates": "rates",
    "Scales": "scales",
    "Shares": "shares",
    "Cases": "enumeration",
    "Regression": "regression",
    "Regressions": "regression per label",
    "MeanAndCovariance": "mean and covariance",
}
# Fields that some or all files of those formats lack, with the values that such fits had
_LATER_FIELDS: dict[str, dict[str, object]] = {
    "settings": {"step": None, "covariance": None},
    "solution": {
        "log_evidence_error": 0.0,
        "effective": None,
        "copies": 1,
        "is_in_one_order": True,
        "remarks": pack((), {}),
    },
}
# Those formats held notes without their topics. The first phrase that a note has tells it.
_TOPICS_OF_PHRASES = {
    "Dropped for missing values": Topic.DROPPED_ROWS,
    "rows, which were left out": Topic.DROPPED_ROWS,
    "holds totals and was left out": Topic.DROPPED_ROWS,
    "although they look alike": Topic.SIMILAR_LABELS,
    "The event is": Topic.EVENT,
    "The reference level": Topic.ESTIMATES,
    "Each category of": Topic.ESTIMATES,
    "The order of": Topic.ESTIMATES,
    "Coefficients are on the": Topic.ESTIMATES,
    "The coefficients of": Topic.ESTIMATES,
    " prior ": Topic.PRIORS,
}


def migrated(saved: storage.Saved) -> storage.Saved:
    """A posterior's file as this release would have written it."""
    if saved.version <= 2:
        saved = _from_format_2(saved)
    return saved


def _from_format_2(saved: storage.Saved) -> storage.Saved:
    metadata = dict(saved.metadata)
    metadata["note_topics"] = [_topic_by_wording(note).value for note in metadata["notes"]]
    metadata |= {"tally": None, "files": []}
    for part, defaults in _LATER_FIELDS.items():
        metadata[part] = {"mapping": defaults | metadata[part]["mapping"]}
    if metadata.get("function") is not None:
        later = {"freezes_in_libraries": True, "left_out": {"list": []}, "bases": {"mapping": {}}}
        metadata["function"] = {"mapping": later | metadata["function"]["mapping"]}
    if metadata.get("table") is not None:
        metadata["table"] = table = copy.deepcopy(metadata["table"])
        for column in table["table"]["list"][0]["mapping"].values():
            # Those formats knew no ordered categories, and read all times in UTC.
            column["mapping"] |= {"ordered": False, "zone": pack(UTC, {})}
    if metadata.get("exact") is not None:
        metadata["exact"] = exact = copy.deepcopy(metadata["exact"])
        for packed in exact["mapping"]["blocks"]["list"]:
            block = packed["mapping"]
            block["kind"] = _BLOCK_TAGS_OF_FORMAT_2[block["kind"]]
    return saved._replace(version=3, metadata=metadata)


def _topic_by_wording(note: str) -> Topic:
    topics = (topic for phrase, topic in _TOPICS_OF_PHRASES.items() if phrase in note)
    return next(topics, Topic.METHOD)
