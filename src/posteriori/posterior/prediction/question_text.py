"""Questions as text, such as "p[B] > p[A]". The text is parsed, and never run as code."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.inference.fit import Fit
from posteriori.posterior.prediction.parameters import parameter

MOST_CHARACTERS, MOST_NESTING, MOST_OPERATIONS = 10_000, 30, 150

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORD = re.compile(r"[^\W\d][\w.]*")
_LABEL = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*?))\s*(?:,|$)""")
# From the loosest binding to the tightest. Longer signs come before those that they begin with.
_OR = {"||": np.logical_or, "|": np.logical_or, "or": np.logical_or}
_AND = {"&&": np.logical_and, "&": np.logical_and, "and": np.logical_and}
_TESTS = {
    "<=": np.less_equal,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    ">": np.greater,
}
_SUMS = {"+": np.add, "-": np.subtract}
_PRODUCTS = {"*": np.multiply, "/": np.divide}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in "abs exp log log2 log10 sqrt".split()},  # noqa: SIM905
    **{name: getattr(np, name) for name in "sum mean median min max all any".split()},  # noqa: SIM905
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda p: np.log(p / (1 - p)),
}
_OF_SEVERAL = {"min": np.minimum, "max": np.maximum}


def quantity(post: Fit, text: str) -> Any:
    """The marginal, or the plain number, that the text describes."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(f"A question may have {MOST_CHARACTERS:,} characters, not {len(text):,}.")
    parser = _Parser(post, text)
    with np.errstate(all="ignore"):
        value = parser.either()
    if parser.rest:
        parser.refuse("an operator such as >, + or `and`")
    return value


class _Parser:
    """Recursive descent. A name may hold any sign, so the longest of the fit's names wins."""

    def __init__(self, post: Fit, text: str) -> None:
        self.post, self.text, self.rest = post, text, text.strip()
        self.names = sorted(post.model.recorded, key=len, reverse=True)
        self.depth = self.operations = 0

    def either(self) -> Any:
        return self._chain(_OR, lambda: self._chain(_AND, self._negation))

    def refuse(self, expected: str) -> NoReturn:
        place = f"at {self.rest[:20]!r}" if self.rest else "at its end"
        raise ModelError(f"Cannot read {self.text[:200]!r}: expected {expected} {place}.")

    def _take(self, *signs: str) -> str | None:
        for sign in signs:
            if self.rest.startswith(sign) and not _splits_a_word(self.rest, len(sign)):
                self._skip(len(sign))
                return sign
        return None

    def _skip(self, count: int) -> None:
        self.rest, self.operations = self.rest[count:].lstrip(), self.operations + 1
        if self.operations > 2 * MOST_OPERATIONS:
            raise ModelError(
                f"A question may have {MOST_OPERATIONS} terms. Use sum(), max() or all()."
            )

    def _nested(self, parse: Callable[[], Any]) -> Any:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise ModelError(f"A question may be nested {MOST_NESTING} levels deep.")
        value = parse()
        self.depth -= 1
        return value

    def _chain(self, operators: dict[str, Any], operand: Callable[[], Any]) -> Any:
        value = operand()
        while sign := self._take(*operators):
            value = operators[sign](value, operand())
        return value

    def _negation(self) -> Any:
        if not self._name_length()[1] and self._take("not", "!", "~"):
            return np.logical_not(self._nested(self._negation))
        left, result = self._sum(), None
        while sign := self._take(*_TESTS):  # 0 < b < 1 is two tests
            right = self._sum()
            test = _TESTS[sign](left, right)
            left, result = right, test if result is None else np.logical_and(result, test)
        return left if result is None else result

    def _sum(self) -> Any:
        return self._chain(_SUMS, lambda: self._chain(_PRODUCTS, self._signed))

    def _signed(self) -> Any:
        if sign := self._take("-", "+"):
            value = self._nested(self._signed)
            return -value if sign == "-" else value
        value = self._atom()
        return np.power(value, self._nested(self._signed)) if self._take("**", "^") else value

    def _atom(self) -> Any:
        name, length = self._name_length()
        number, word = _NUMBER.match(self.rest), _WORD.match(self.rest)
        if number and number.end() >= length:
            self._skip(number.end())
            return np.float64(number[0])
        function = word[0].removeprefix("np.") if word else ""
        is_call = word and word.end() >= length and self.rest[word.end() :].lstrip()[:1] == "("
        if word and is_call and function in _FUNCTIONS:
            self._skip(word.end())
            return self._call(function)
        if length:
            self._skip(length)
            return self._indexed(parameter(self.post, name))
        if quoted := re.match("`([^`]*)`", self.rest):
            self._skip(quoted.end())
            return self._indexed(parameter(self.post, quoted[1]))
        if word:
            typed = re.split(r"\s*[<>=!]|\s", self.rest, maxsplit=1)[0]
            known = self.post.model.recorded
            functions = f" The functions are {', '.join(_FUNCTIONS)}." if is_call else ""
            raise ModelError(f"The posterior has no {typed!r}. {suggest(typed, known)}{functions}")
        self._require("(", "a name or a number")
        value = self._nested(self.either)
        self._require(")", "a closing bracket")
        return value

    def _require(self, sign: str, expected: str) -> None:
        if not self._take(sign):
            self.refuse(expected)

    def _call(self, function: str) -> Any:
        self._take("(")
        value = self._nested(self.either)
        several = function in _OF_SEVERAL and self.rest.startswith(",")
        while several and self._take(","):
            value = _OF_SEVERAL[function](value, self._nested(self.either))
        self._require(")", "a closing bracket")
        return value if several else _FUNCTIONS[function](value)

    def _name_length(self) -> tuple[str, int]:
        """The longest name that comes next, spaced in any way, and its length as typed."""
        places = [k for k, each in enumerate(self.rest) if not each.isspace()]
        squeezed = "".join(self.rest.split())
        spellings = [(name, len(name)) for name in self.names if self.rest.startswith(name)]
        for name in self.names:
            if (bare := "".join(name.split())) and squeezed.startswith(bare):
                spellings.append((name, places[len(bare) - 1] + 1))
        whole = (each for each in spellings if not _splits_a_word(self.rest, each[1]))
        return max(whole, key=lambda each: each[1], default=("", 0))

    def _indexed(self, value: Any) -> Any:
        while self.rest.startswith("["):
            end = _closing_bracket(self.rest)
            if end is None:
                self.refuse("a label between [ and ]")
            inside = self.rest[1:end].strip()
            self._skip(end + 1)
            parts = [m[1] or m[2] or m[3] or "" for m in _LABEL.finditer(inside) if m[0]]
            if len(parts) > len(value.shape) == 1:  # a label with a comma in it
                parts = [inside]
            axes = value.axes or ()
            labelled = [k < len(axes) and axes[k] is not None for k in range(len(parts))]
            value = value[tuple(map(_key, parts, labelled))]
        return value


def _key(text: str, labelled: bool) -> Any:
    if text == ":":
        return slice(None)
    if not labelled and not re.fullmatch(r"-?\d{1,18}", text):
        raise ModelError(f"An axis without labels is indexed by a position from 0, not {text!r}.")
    return text if labelled else int(text)


def _closing_bracket(text: str) -> int | None:
    depth = 0
    for match in re.finditer(r"""(?<=[\[,])\s*("[^"]*"|'[^']*')|[\[\]]""", text):
        depth += {"[": 1, "]": -1}.get(match[0], 0)
        if not depth:
            return match.start()
    return None


def _splits_a_word(text: str, place: int) -> bool:
    return re.fullmatch(r"\w\w", text[place - 1 : place + 1]) is not None
