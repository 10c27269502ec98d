"""Advice for text that cannot be parsed, from what stands on each side of the mistake."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Slip(NamedTuple):
    """Patterns for the end of the text `before` the mistake, and for the start of the `rest`."""

    before: str
    rest: str
    advice: str


IN_FORMULAS = (
    Slip("", "[∼˜～⁓]", "That sign only looks like ~. Type it anew."),
    Slip("", "[–—−]", "That sign only looks like -. Type it anew."),
    Slip(r"[“‘„]\w*", "", "Put a name with spaces in `backticks`, and a label in straight quotes."),
    Slip("^[^~]*", "=", 'Write ~ between the outcome and the predictors, as in "y ~ x".'),
    Slip("", r"\$", "Write the column's name alone, without that of the data."),
    Slip("", r",\s*\w+\s*=", "Give options beside the formula, not in its text."),
    Slip("~.*", r",\s*\w+\s*~", 'Part formulas by a semicolon, as in "y ~ x; sigma ~ x".'),
    Slip(r"\d", r",\d", "A decimal number has a point, as in 0.5."),
    Slip("~.*", ",", 'Join predictors by +, as in "y ~ a + b".'),
    Slip("", ",", 'For several outcomes, write "mvbind(y1, y2) ~ x".'),
    Slip(r"(?<![\w.])[\d.]+", r"[^\W\d]", "For a product write I(2 * x), and `2x` for a name."),
    Slip(
        "^[^~]*",
        r"[\w`][^~]*$",
        'Write ~ between the outcome and the predictors, as in "y ~ x".',
    ),
    Slip(
        r"~.*[\w`)]", r"[\w`]", "Join predictors by +, and put a name with spaces in `backticks`."
    ),
    Slip(r"\w", r"[^\s)\]]", "Put a name with spaces or signs in `backticks`."),
)
IN_PRIORS = (
    Slip(r"\)", r"[,;]?\s*[^\W\d]", "Give one prior at a time, each for its own parameter."),
    Slip(r"\d", "[,;]", "Write decimals with a point, and commas between: Normal(0.5, 1.5)."),
    Slip("", "", "Write a prior as in Normal(0, 10), or a number to fix the parameter at."),
)
# Characters on each side that are looked at, so that a long text costs no more than a short one
_REACH = 200


def advice_for(slips: Sequence[Slip], text: str, place: int) -> str:
    """That of the first slip which fits a mistake at this place; nothing if none does."""
    before, rest = text[:place].rstrip()[-_REACH:], text[place : place + _REACH]
    for slip in slips:
        if re.match(slip.rest, rest) and re.search(f"(?:{slip.before})$", before, re.DOTALL):
            return slip.advice
    return ""
