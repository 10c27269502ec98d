"""Text to a tree, by R's rules of precedence. Python never sees the text, so no code can run.

The parser is our own because formulaic is slow to import. Tests compare the two's design matrices.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

from posteriori.errors import ModelError
from posteriori.formula.notation.slips import IN_FORMULAS, Slip, advice_for

MOST_CHARACTERS = 100_000
# Levels of parentheses and operators. Trees are walked by recursion, which Python limits.
MOST_NESTING = 50
# Digits of a whole number that is sure to fit in 64 bits. A longer one is read as a float.
_MOST_DIGITS = 18
# Characters that a message quotes on each side of a mistake
_QUOTED = 40

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>(?:[A-Za-z_]|[^\x00-\x7f\s])(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])*)
    | (?P<quoted>`[^`]+`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<sign>\*\*|\|\||%in%|[=!<>]=|[-+*/:^|&!<>=~()\[\],;.])
    | (?P<stray>\S)""",
    re.VERBOSE,
)
_LINE_OF_FORMULA = re.compile(r"[^\S\n]*\n\s*[^\n~]+~")
_PRECEDENCE = {
    "~": 1,
    **dict.fromkeys(("|", "||"), 2),
    "&": 3,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 5),
    **dict.fromkeys(("+", "-"), 6),
    **dict.fromkeys(("*", "/"), 7),
    "%in%": 8,
    ":": 9,
    "^": 10,
}
_PREFIX_PRECEDENCE = {"~": 1, "!": 4, "-": 7, "+": 7}
_STARTS_OF_OPERANDS = ("number", "name", "quoted", "text", "(", "[", ".", *_PREFIX_PRECEDENCE)
_JOINING_TERMS = ("~", "|", "||", "+", "-", "*", "/", ":", "^")
_SYNONYMS = {
    **dict.fromkeys(("as.factor", "as.ordered", "ordered"), "factor"),
    "ceiling": "ceil",
    "maximum": "pmax",
    "minimum": "pmin",
    "std": "sd",
    "where": "ifelse",
}
TRUTH_VALUES = {"TRUE": 1, "True": 1, "FALSE": 0, "False": 0}
_CONSTANTS = {**TRUTH_VALUES, "pi": math.pi}


@dataclass(frozen=True)
class Tree:
    """A piece of a formula, and its `text` as written. Spacing does not affect equality.

    `kind` is an operator, or "column", "number", "text", "call", "keyword", "list", "()" or ".".
    A sum is one "+" however long, with each subtracted part under a "-".
    """

    kind: str
    value: str | float | None = None
    args: tuple[Tree, ...] = ()
    text: str = field(default="", compare=False)
    depth: int = field(default=0, compare=False)

    @property
    def name(self) -> str:
        """The name of a column, of a called function or of a keyword."""
        return str(self.value)

    def is_call(self, *names: str) -> bool:
        """Whether this calls one of the named functions."""
        return self.kind == "call" and self.value in names

    def walk(self) -> Iterator[Tree]:
        """This piece and all within it."""
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, in order."""
        return tuple(dict.fromkeys(tree.name for tree in self.walk() if tree.kind == "column"))

    @property
    def bare(self) -> Tree:
        """The piece without parentheses around it."""
        return self.args[0].bare if self.kind == "()" else self


def column(name: str) -> Tree:
    """The tree that reads one column."""
    return Tree("column", name, (), name)


def as_typed(tree: Tree) -> str:
    """A piece as it must be typed, for a hint: a column's unusual name gets backticks."""
    if tree.kind != "column":
        return tree.text
    token = _TOKEN.fullmatch(tree.name)
    is_plain = token is not None and token.lastgroup == "name" and tree.name not in _CONSTANTS
    return tree.name if is_plain else f"`{tree.name}`"


def parse(text: str, slips: Sequence[Slip] = IN_FORMULAS) -> list[Tree]:
    """The statements of a text. Semicolons part them; a line that starts a formula needs none."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(
            f"The text has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. In a "
            "formula, a dot stands for all other columns."
        )
    return _Parser(text, slips).statements()


class _Token(NamedTuple):
    """The `kind` of a sign is the sign itself."""

    kind: str
    text: str
    start: int
    end: int


def _token(match: re.Match[str]) -> _Token:
    is_sign = match.lastgroup == "sign"
    kind = match[0].replace("**", "^") if is_sign else str(match.lastgroup)
    return _Token(kind, match[0], *match.span())


class _Parser:
    """Precedence climbing over the tokens of one text."""

    def __init__(self, source: str, slips: Sequence[Slip]) -> None:
        self.source, self.slips = source, slips
        self.place = 0
        self.nesting = 0
        end = _Token("end", "", len(source), len(source))
        self.tokens = [*map(_token, _TOKEN.finditer(source)), end, end]

    def statements(self) -> list[Tree]:
        found = [self.expression()]
        while True:
            has_semicolon = self.accept(";")
            if self.next.kind == "end":
                return found
            starts_formula = self.next.kind == "name" and self.after_next.kind == "~"
            starts_formula |= bool(
                _LINE_OF_FORMULA.match(self.source, self.tokens[self.place - 1].end)
            )
            follows_formula = found[-1].kind == "~"
            if not has_semicolon and not (starts_formula and follows_formula):
                self.fail("an operator")
            found.append(self.expression())

    @property
    def next(self) -> _Token:
        return self.tokens[self.place]

    @property
    def after_next(self) -> _Token:
        return self.tokens[self.place + 1]

    def advance(self) -> _Token:
        self.place += 1
        return self.tokens[self.place - 1]

    def accept(self, kind: str) -> bool:
        """Pass the next token if it is of this kind."""
        is_next = self.next.kind == kind
        if is_next:
            self.advance()
        return is_next

    def expression(self, weaker: int = 0) -> Tree:
        """An operand and all operators after it whose precedence is above `weaker`."""
        self.nesting += 1
        _require_shallow(self.nesting)
        start = self.next.start
        left = self.operand()
        while (precedence := _PRECEDENCE.get(self.next.kind, 0)) > weaker:
            if self.next.kind in ("+", "-"):
                left = self.tree("+", None, [left, *self.summands()], start)
                continue
            sign = self.advance().kind
            groups_to_the_right = sign == "^"
            right = self.expression(precedence - 1 if groups_to_the_right else precedence)
            left = self.tree(sign, None, [left, right], start)
            if sign == "%in%":
                left = _membership(left)
        self.nesting -= 1
        return left

    def summands(self) -> Iterator[Tree]:
        while self.next.kind in ("+", "-"):
            sign = self.advance()
            part = self.expression(_PRECEDENCE["+"])
            yield part if sign.kind == "+" else self.tree("-", None, [part], sign.start)

    def operand(self) -> Tree:
        if self.next.kind not in _STARTS_OF_OPERANDS:
            self.fail("a name, a number or a parenthesis")
        kind, text, start, _ = self.advance()
        if kind in _PREFIX_PRECEDENCE:
            return self.tree(kind, None, [self.expression(_PREFIX_PRECEDENCE[kind])], start)
        if kind == "(":
            inner = self.expression()
            self.close(")")
            return self.tree("()", None, [inner], start)
        if kind == "[":
            return self.tree("list", None, self.arguments("]"), start)
        if kind == "number":
            is_whole = text.isdigit() and len(text) <= _MOST_DIGITS
            return Tree(kind, int(text) if is_whole else float(text), (), text)
        if kind == "name" and self.accept("("):
            return self.call(text.removeprefix("np."), self.arguments(")"), start)
        if kind == "name" and (constant := text.removeprefix("np.")) in _CONSTANTS:
            return Tree("number", _CONSTANTS[constant], (), text)
        if kind in ("name", "quoted"):
            return self.column_or_event(text.strip("`"), start)
        return Tree(kind, text[1:-1], (), text)

    def column_or_event(self, name: str, start: int) -> Tree:
        """A column, or Bambi's `y["yes"]`, which is `y == "yes"`."""
        if self.after_next.kind == "text" and self.accept("["):
            label = self.operand()
            self.close("]")
            return self.tree("==", None, [column(name), label], start)
        return column(name)

    def call(self, name: str, args: list[Tree], start: int) -> Tree:
        owner, _, method = name.rpartition(".")
        if owner and not args:  # x.mean() is mean(x)
            name, args = method, [column(owner)]
        if name == "Q" and [arg.kind for arg in args] == ["text"]:  # patsy's backticks
            return column(args[0].name)
        if name == "Treatment" and len(args) == 1 and not args[0].columns:  # patsy's reference
            return args[0].args[0] if args[0].kind == "keyword" else args[0]
        if name == "Surv" and args and (args[0].kind, args[0].value) == ("keyword", "time"):
            args = [*args[0].args, *args[1:]]
        if name == "c":
            return self.tree("list", None, args, start)
        return self.tree("call", _SYNONYMS.get(name, name), args, start)

    def arguments(self, closing: str) -> list[Tree]:
        found = []
        while self.next.kind != closing:
            if self.next.kind == "name" and self.after_next.kind == "=":
                keyword = self.advance()
                self.advance()
                found.append(self.tree("keyword", keyword.text, [self.expression()], keyword.start))
            else:
                found.append(self.expression())
            if not self.accept(","):
                break
        self.close(closing)
        return found

    def close(self, closing: str) -> None:
        if not self.accept(closing):
            self.fail(repr(closing))

    def tree(self, kind: str, value: str | None, args: list[Tree], start: int) -> Tree:
        """The tree of the text from `start` to the last token that was passed."""
        depth = 1 + max((arg.depth for arg in args), default=0)
        _require_shallow(depth)
        if kind in _JOINING_TERMS:
            _refuse_quoted_names(args)
        text = self.source[start : self.tokens[self.place - 1].end]
        return Tree(kind, value, tuple(args), text, depth)

    def fail(self, expected: str) -> NoReturn:
        token = self.next
        found = "the end" if token.kind == "end" else repr(token.text[:_QUOTED])
        around = self.source[max(token.start - _QUOTED, 0) : token.start + _QUOTED]
        advice = advice_for(self.slips, self.source, token.start)
        raise ModelError(
            f"Cannot read {around!r}: expected {expected} at character {token.start + 1}, but "
            f"found {found}. {advice}".rstrip()
        )


def _membership(tree: Tree) -> Tree:
    """`x %in% c(1, 2)` is I((x == 1) + (x == 2) > 0). Between terms, %in% is `:`, as in R."""
    variable, options = tree.args
    if options.columns:
        return replace(tree, kind=":")
    listed = options.args if options.kind == "list" else [options]
    tests = [Tree("==", None, (variable, x), f"{variable.text} == {x.text}") for x in listed]
    # Each option repeats the variable, so a chain of %in% would grow exponentially.
    if not tests or options.kind == ":" or "%in%" in variable.text:
        raise ModelError(f'Cannot read {tree.text}. Write it as x %in% c("a", "b").')
    any_holds = Tree(">", None, (Tree("+", None, tuple(tests)), Tree("number", 0)), tree.text)
    return replace(tree, kind="call", value="I", args=(any_holds,))


def _refuse_quoted_names(operands: Sequence[Tree]) -> None:
    for quoted in (operand for operand in operands if operand.kind == "text"):
        raise ModelError(
            f"Quotes make {quoted.text} a label. For the column, write "
            f"{as_typed(column(quoted.name))}."
        )


def _require_shallow(depth: int) -> None:
    if depth > MOST_NESTING:
        raise ModelError(
            f"The text is nested over {MOST_NESTING} levels deep. Compute the inner parts as "
            "columns of the data."
        )
