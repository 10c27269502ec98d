"""Questions as text, such as "p[B] > p[A]". The text is parsed, and never run as code."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.inference.fit import Fit
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.prediction.parameters import parameter

Value: TypeAlias = Marginal | float
Functions: TypeAlias = Mapping[str, Callable[..., Any]]

# Characters. Looking for the next name takes time in proportion to the text that is left.
MOST_CHARACTERS = 10_000
# Levels of brackets and signs. Each takes a dozen of Python's frames.
MOST_NESTING = 30
# Terms. The draws of each are made from those before it, which also takes frames.
MOST_OPERATIONS = 150

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORD = re.compile(r"[^\W\d][\w.]*")
_LABEL = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]*?))\s*(?:,|$)""")
# From the loosest binding to the tightest. Longer signs come before those that they begin with.
_OR: Functions = {"||": np.logical_or, "|": np.logical_or, "or": np.logical_or}
_AND: Functions = {"&&": np.logical_and, "&": np.logical_and, "and": np.logical_and}
_TESTS: Functions = {
    "<=": np.less_equal,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    ">": np.greater,
}
_SUMS: Functions = {"+": np.add, "-": np.subtract}
_PRODUCTS: Functions = {"*": np.multiply, "/": np.divide}
_ELEMENTWISE = ("abs", "exp", "log", "log2", "log10", "sqrt")
_REDUCTIONS = ("sum", "mean", "median", "min", "max", "all", "any")
_FUNCTIONS: Functions = {
    **{name: getattr(np, name) for name in (*_ELEMENTWISE, *_REDUCTIONS)},
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda p: np.log(p / (1 - p)),
}
_OF_SEVERAL: Functions = {"min": np.minimum, "max": np.maximum}


def quantity(fit: Fit, text: str) -> Value:
    """The marginal, or the plain number, that the text describes."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(f"A question may have {MOST_CHARACTERS:,} characters, not {len(text):,}.")
    parser = _Parser(fit, text)
    with np.errstate(all="ignore"):
        value = parser.expression()
    if parser.rest:
        parser.refuse("an operator such as >, + or `and`")
    return value


class _Parser:
    """Recursive descent, with a method for each level of binding. `rest` is yet to be read.

    A name may hold any sign, as `sd(1|g)` does, so the longest of the fit's names wins.
    """

    def __init__(self, fit: Fit, text: str) -> None:
        self.fit, self.text, self.rest = fit, text, text.strip()
        self.names = sorted(fit.model.recorded, key=len, reverse=True)
        self.depth = self.tokens = 0

    def expression(self) -> Value:
        return self._chain(_OR, self._conjunction)

    def _conjunction(self) -> Value:
        return self._chain(_AND, self._negation)

    def _negation(self) -> Value:
        _, name_length = self._next_name()
        if not name_length and self._take("not", "!", "~"):
            return _apply(np.logical_not, self._nested(self._negation))
        return self._comparison()

    def _comparison(self) -> Value:
        """0 < b < 1 is two tests, which must both hold."""
        left = self._sum()
        all_hold = None
        while sign := self._take(*_TESTS):
            right = self._sum()
            holds = _TESTS[sign](left, right)
            all_hold = holds if all_hold is None else _apply(np.logical_and, all_hold, holds)
            left = right
        return left if all_hold is None else all_hold

    def _sum(self) -> Value:
        return self._chain(_SUMS, self._product)

    def _product(self) -> Value:
        return self._chain(_PRODUCTS, self._signed_power)

    def _signed_power(self) -> Value:
        if sign := self._take("-", "+"):
            value = self._nested(self._signed_power)
            return -value if sign == "-" else value
        base = self._atom()
        if self._take("**", "^"):
            return _apply(np.power, base, self._nested(self._signed_power))
        return base

    def _atom(self) -> Value:
        """A number, a call, a name or an expression in brackets."""
        name, name_length = self._next_name()
        number = _NUMBER.match(self.rest)
        if number and number.end() >= name_length:
            self._skip(number.end())
            return np.float64(number[0])
        word = match[0] if (match := _WORD.match(self.rest)) else ""
        is_call = len(word) >= name_length and self.rest[len(word) :].lstrip().startswith("(")
        if is_call and (function := word.removeprefix("np.")) in _FUNCTIONS:
            self._skip(len(word))
            return self._call(function)
        if name_length:
            self._skip(name_length)
            return self._indexed(parameter(self.fit, name))
        if quoted := re.match("`([^`]*)`", self.rest):
            self._skip(quoted.end())
            return self._indexed(parameter(self.fit, quoted[1]))
        if word:
            self._refuse_name(is_call)
        self._require("(", "a name or a number")
        value = self._nested(self.expression)
        self._require(")", "a closing bracket")
        return value

    def _call(self, function: str) -> Value:
        self._take("(")
        value = self._nested(self.expression)
        has_several = function in _OF_SEVERAL and self.rest.startswith(",")
        while has_several and self._take(","):
            value = _OF_SEVERAL[function](value, self._nested(self.expression))
        self._require(")", "a closing bracket")
        return value if has_several else _FUNCTIONS[function](value)

    def _indexed(self, marginal: Marginal) -> Marginal:
        while self.rest.startswith("["):
            end = _closing_bracket(self.rest)
            if end is None:
                self.refuse("a label between [ and ]")
            inside = self.rest[1:end].strip()
            self._skip(end + 1)
            marginal = marginal[_keys(inside, marginal)]
        return marginal

    def _next_name(self) -> tuple[str, int]:
        """The longest name that comes next, spaced in any way, and its length as typed."""
        places = [place for place, char in enumerate(self.rest) if not char.isspace()]
        squeezed = "".join(self.rest.split())
        spellings = [(name, len(name)) for name in self.names if self.rest.startswith(name)]
        for name in self.names:
            bare = "".join(name.split())
            if bare and squeezed.startswith(bare):
                spellings.append((name, places[len(bare) - 1] + 1))
        whole = [(name, end) for name, end in spellings if not _splits_a_word(self.rest, end)]
        return max(whole, key=lambda spelling: spelling[1], default=("", 0))

    def _chain(self, operators: Functions, operand: Callable[[], Value]) -> Value:
        """Operands joined from the left."""
        value = operand()
        while sign := self._take(*operators):
            value = operators[sign](value, operand())
        return value

    def _nested(self, parse: Callable[[], Value]) -> Value:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise ModelError(f"A question may be nested {MOST_NESTING} levels deep.")
        value = parse()
        self.depth -= 1
        return value

    def _take(self, *signs: str) -> str | None:
        """Read one of the signs, if it comes next."""
        for sign in signs:
            if self.rest.startswith(sign) and not _splits_a_word(self.rest, len(sign)):
                self._skip(len(sign))
                return sign
        return None

    def _require(self, sign: str, expected: str) -> None:
        if not self._take(sign):
            self.refuse(expected)

    def _skip(self, count: int) -> None:
        self.rest = self.rest[count:].lstrip()
        self.tokens += 1
        if self.tokens > 2 * MOST_OPERATIONS:  # each term comes with an operator
            raise ModelError(
                f"A question may have {MOST_OPERATIONS} terms. Use sum(), max() or all()."
            )

    def refuse(self, expected: str) -> NoReturn:
        place = f"at {self.rest[:20]!r}" if self.rest else "at its end"
        raise ModelError(f"Cannot read {self.text[:200]!r}: expected {expected} {place}.")

    def _refuse_name(self, is_call: bool) -> NoReturn:
        typed = re.split(r"\s*[<>=!]|\s", self.rest, maxsplit=1)[0]
        hint = suggest(typed, self.fit.model.recorded)
        functions = f" The functions are {', '.join(_FUNCTIONS)}." if is_call else ""
        raise ModelError(f"The posterior has no {typed!r}. {hint}{functions}")


def _apply(function: Callable[..., Any], *operands: Value) -> Value:
    """A NumPy function, which unlike its declared types gives a marginal for marginals."""
    return function(*operands)


def _keys(text: str, marginal: Marginal) -> tuple[str | int | slice, ...]:
    """The index that the text between brackets stands for."""
    matches = [match for match in _LABEL.finditer(text) if match[0]]
    parts = [match[1] or match[2] or match[3] or "" for match in matches]
    if len(parts) > len(marginal.shape) == 1:  # a label with a comma in it
        parts = [text]
    labelled = {axis for axis, labels in enumerate(marginal.axes or ()) if labels is not None}
    return tuple(_key(part, axis in labelled) for axis, part in enumerate(parts))


def _key(text: str, is_labelled: bool) -> str | int | slice:
    if text == ":":
        return slice(None)
    if is_labelled:
        return text
    if not re.fullmatch(r"-?\d{1,18}", text):
        raise ModelError(f"An axis without labels is indexed by a position from 0, not {text!r}.")
    return int(text)


def _closing_bracket(text: str) -> int | None:
    """Where the bracket that opens the text closes. Brackets in a quoted label do not count."""
    depth = 0
    for match in re.finditer(r"""(?<=[\[,])\s*("[^"]*"|'[^']*')|[\[\]]""", text):
        depth += {"[": 1, "]": -1}.get(match[0], 0)
        if not depth:
            return match.start()
    return None


def _splits_a_word(text: str, place: int) -> bool:
    return re.fullmatch(r"\w\w", text[place - 1 : place + 1]) is not None
