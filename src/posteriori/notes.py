"""`Note`: a sentence on the data or the model, with what it is about."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum


class Topic(Enum):
    """What a note is about, which settles where it is shown. Saved files hold the values."""

    DROPPED_ROWS = "dropped rows"
    SIMILAR_LABELS = "similar labels"
    EVENT = "event"  # which value of a binary outcome counts as 1
    READING = "reading"  # what a term took from the data, such as a period. It is printed.
    ESTIMATES = "estimates"  # how to read them: their scale, or what they are compared with
    PRIORS = "priors"
    METHOD = "method"


class Note(str):
    """Text with a `topic`. A plain string serves as a note on the method."""

    topic: Topic

    def __new__(cls, text: str, topic: Topic = Topic.METHOD) -> Note:
        note = super().__new__(cls, text)
        note.topic = topic
        return note


def topic_of(note: str) -> Topic:
    """The topic of a note or of a plain string."""
    return note.topic if isinstance(note, Note) else Topic.METHOD


def notes_about(notes: Iterable[str], *topics: Topic) -> list[str]:
    """The notes on these topics, in their own order."""
    return [note for note in notes if topic_of(note) in topics]
