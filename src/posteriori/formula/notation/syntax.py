"""Text to a tree, by R's rules of precedence. Python never sees the text, so no code can run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from posteriori.errors import ModelError

MOST_CHARACTERS = 100_000
MOST_NESTING = 50

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>(?:[A-Za-z_]|[^\x00-\x7f\s])(?:[A-Za-z0-9_.]|[^\x00-\x7f\s])*)
    | (?P<quoted>`[^`]+`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<sign>\*\*|\|\||%in%|[=!<>]=|[-+*/:^|&!<>=~()\[\],;.])
    | (?P<stray>\S)""",
    re.VERBOSE,
)
_BINDING = {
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
_PREFIX_BINDING = {"~": 1, "!": 4, "-": 7, "+": 7}
_OTHER_NAMES = {
    **dict.fromkeys(("as.factor", "as.ordered", "ordered"), "factor"),
    "ceiling": "ceil",
    "maximum": "pmax",
    "minimum": "pmin",
    "std": "sd",
    "where": "ifelse",
}
_CONSTANTS = {"TRUE": 1, "True": 1, "FALSE": 0, "False": 0, "pi": 3.141592653589793}


@dataclass(frozen=True)
class Tree:
    """A piece of a formula, and its `text` as written. Spacing does not affect equality.

    `kind` is an operator, or "column", "number", "text", "call", "keyword", "list", "()" or ".".
    A sum is one "+" however long, with each subtracted part under a "-".
    """

    kind: str
    value: Any = None
    args: tuple[Tree, ...] = ()
    text: str = field(default="", compare=False)
    depth: int = field(default=0, compare=False)

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.value in names

    def walk(self) -> Iterator[Tree]:
        """This piece and all within it."""
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, in order."""
        return tuple(dict.fromkeys(each.value for each in self.walk() if each.kind == "column"))

    @property
    def bare(self) -> Tree:
        """The piece without parentheses around it."""
        return self.args[0].bare if self.kind == "()" else self


def column(name: str) -> Tree:
    """The tree that reads one column."""
    return Tree("column", name, (), name)


def parse(text: str) -> list[Tree]:
    """The statements of a text. Semicolons part them; a line that starts a formula needs none."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(
            f"The text has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. In a "
            "formula, a dot stands for all other columns."
        )
    return _Parser(text).statements()


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class _Parser:
    def __init__(self, source: str) -> None:
        self.source, self.place, self.nesting = source, 0, 0
        self.tokens = [
            _Token(
                m[0].replace("**", "^") if m.lastgroup == "sign" else str(m.lastgroup),
                m[0],
                *m.span(),
            )
            for m in _TOKEN.finditer(source)
        ]
        self.tokens += [_Token("end", "", len(source), len(source))] * 2

    def statements(self) -> list[Tree]:
        found = [self.expression()]
        while True:
            parted = self.accept(";")
            if self.next.kind == "end":
                return found
            if not parted and not (self.next.kind == "name" and self.after_next.kind == "~"):
                self.fail("an operator", " Put a name with spaces or signs in `backticks`.")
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
        return self.next.kind == kind and bool(self.advance())

    def expression(self, weaker: int = 0) -> Tree:
        """An operand and all operators after it that bind more tightly than `weaker`."""
        self.nesting += 1
        _require_shallow(self.nesting)
        start, left = self.next.start, self.operand()
        while (binding := _BINDING.get(sign := self.next.kind, 0)) > weaker:
            if sign in ("+", "-"):
                left = self.tree("+", None, [left, *self.summands()], start)
            else:
                self.advance()
                right = self.expression(binding - (sign == "^"))
                left = self.tree(sign, None, [left, right], start)
                left = _membership(left) if sign == "%in%" else left
        self.nesting -= 1
        return left

    def summands(self) -> Iterator[Tree]:
        while self.next.kind in ("+", "-"):
            sign = self.advance()
            part = self.expression(_BINDING["+"])
            yield part if sign.kind == "+" else self.tree("-", None, [part], sign.start)

    def operand(self) -> Tree:
        kind, text, start, _ = self.next
        if kind not in ("number", "name", "quoted", "text", "(", "[", ".", *_PREFIX_BINDING):
            self.fail("a name, a number or a parenthesis")
        self.advance()
        if kind in _PREFIX_BINDING:
            return self.tree(kind, None, [self.expression(_PREFIX_BINDING[kind])], start)
        if kind == "(":
            inner = self.expression()
            self.close(")")
            return self.tree("()", None, [inner], start)
        if kind == "[":
            return self.tree("list", None, self.arguments("]"), start)
        if kind == "name" and self.accept("("):
            return self.call(text.removeprefix("np."), self.arguments(")"), start)
        if kind == "number":
            return Tree(
                kind, int(text) if text.isdigit() and len(text) < 19 else float(text), (), text
            )
        if kind == "name" and (name := text.removeprefix("np.")) in _CONSTANTS:
            return Tree("number", _CONSTANTS[name], (), text)
        if kind in ("name", "quoted"):
            named = column(text.strip("`"))
            if self.after_next.kind == "text" and self.accept("["):  # Bambi's y["yes"]
                label = self.operand()
                self.close("]")
                return self.tree("==", None, [named, label], start)
            return named
        return Tree(kind, text[1:-1], (), text)

    def call(self, name: str, args: list[Tree], start: int) -> Tree:
        owner, _, method = name.rpartition(".")
        if owner and not args:  # x.mean() is mean(x)
            name, args = method, [column(owner)]
        if name == "Q" and [each.kind for each in args] == ["text"]:  # patsy's backticks
            return column(args[0].value)
        if name == "Treatment" and len(args) == 1 and not args[0].columns:  # patsy's reference
            return args[0].args[0] if args[0].kind == "keyword" else args[0]
        if name == "Surv" and args and (args[0].kind, args[0].value) == ("keyword", "time"):
            args = [*args[0].args, *args[1:]]
        if name == "c":
            return self.tree("list", None, args, start)
        return self.tree("call", _OTHER_NAMES.get(name, name), args, start)

    def arguments(self, closing: str) -> list[Tree]:
        found = []
        while self.next.kind != closing:
            if self.next.kind == "name" and self.after_next.kind == "=":
                name, _ = self.advance(), self.advance()
                found.append(self.tree("keyword", name.text, [self.expression()], name.start))
            else:
                found.append(self.expression())
            if not self.accept(","):
                break
        self.close(closing)
        return found

    def close(self, closing: str) -> None:
        if not self.accept(closing):
            self.fail(repr(closing))

    def tree(self, kind: str, value: Any, args: list[Tree], start: int) -> Tree:
        depth = 1 + max((arg.depth for arg in args), default=0)
        _require_shallow(depth)
        text = self.source[start : self.tokens[self.place - 1].end]
        return Tree(kind, value, tuple(args), text, depth)

    def fail(self, expected: str, advice: str = "") -> NoReturn:
        token = self.next
        found = "the end" if token.kind == "end" else repr(token.text[:40])
        around = self.source[max(token.start - 40, 0) : token.start + 40]
        raise ModelError(
            f"Cannot read {around!r}: expected {expected} at character {token.start + 1}, but "
            f"found {found}.{advice if token.kind != ')' else ''}"
        )


def _membership(tree: Tree) -> Tree:
    """`x %in% c(1, 2)` is I((x == 1) + (x == 2) > 0). Between terms, %in% is `:`, as in R."""
    variable, options = tree.args
    if options.columns:
        return replace(tree, kind=":")
    listed = options.args if options.kind == "list" else [options]
    tests = [Tree("==", None, (variable, x), f"{variable.text} == {x.text}") for x in listed]
    if not tests or options.kind == ":" or "%in%" in variable.text:
        raise ModelError(f'Cannot read {tree.text}. Write it as x %in% c("a", "b").')
    any_holds = Tree(">", None, (Tree("+", None, tuple(tests)), Tree("number", 0)), tree.text)
    return replace(tree, kind="call", value="I", args=(any_holds,))


def _require_shallow(depth: int) -> None:
    if depth > MOST_NESTING:
        raise ModelError(
            f"The text is nested over {MOST_NESTING} levels deep. Compute the inner parts as "
            "columns of the data."
        )
