"""Numbers as people write them: with a decimal point or comma, grouped or not."""

import re
import unicodedata

MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "."})


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+)"
    number = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+-]?[0-9]+)?"
    return re.compile(rf"[+-]?(?:{number}|inf|infinity)", re.IGNORECASE | re.ASCII)


# By decimal mark: how numbers look, and how to make Python's spelling of them.
_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = re.compile("|".join(pattern.pattern for pattern in _PATTERNS.values()), re.I | re.A)
_TO_PYTHON = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}

WHOLE = re.compile(r"[+-]?[0-9]+")
PLAIN_WHOLE = re.compile(r"-?[0-9]+([.,]0+)?")
CODE = re.compile(r"0[0-9]+|[0-9]{19,}")
TWO_WAYS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_AMOUNT = re.compile(r"[-(]?([$€£¥₹]?) ?[-+(]?[0-9][0-9.,]*\)?-? ?([^0-9]{0,12})")


def plain(text: str) -> str:
    """The text with full-width digits, no-break spaces and the minus sign in ASCII."""
    if text.isascii():
        return text
    # Superscripts and fractions are left alone: 10² is not 102.
    return "".join(
        sign if unicodedata.category(sign) == "No" else unicodedata.normalize("NFKC", sign)
        for sign in text.replace("−", "-")
    )


def fits(text: str, mark: str) -> bool:
    """Whether the text is a number under this decimal mark."""
    return _PATTERNS[mark].fullmatch(text) is not None


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return _EITHER.fullmatch(text) is not None


def pythonic(text: str, mark: str) -> str:
    """A number that fits the mark, spelled for `float`."""
    return text.translate(_TO_PYTHON[mark])


def marks_shown(texts: list[str]) -> set[str]:
    """The decimal marks that some text needs in order to be a number."""
    return {
        mark
        for mark, other in (".,", ",.")
        if any(fits(text, mark) and not fits(text, other) for text in texts)
    }


def unit_of(text: str) -> str | None:
    """The unit in an amount such as $12, 12 kg or (12); None for other text."""
    match = _AMOUNT.fullmatch(text)
    return match[1] + match[2] if match else None
