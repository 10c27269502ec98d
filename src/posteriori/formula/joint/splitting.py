"""Which formulas of a text belong to which outcome, also in brms's `bf(...) + bf(...)`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from posteriori.errors import ModelError
from posteriori.formula.design.expressions import with_replaced
from posteriori.formula.notation.dialects import truth_of
from posteriori.formula.notation.functions import UNCERTAIN
from posteriori.formula.notation.syntax import Tree, column
from posteriori.formula.outcomes.choice import chosen_family
from posteriori.formula.outcomes.families import FAMILIES, Family
from posteriori.formula.statement import two_sided

# brms's calls that begin an outcome, and those that add formulas to the one before
_BEGINNING = ("bf", "brmsformula")
_ADDING = ("lf", "nlf")
_WRAPPERS = (*_BEGINNING, *_ADDING, "mvbf", "mvbrmsformula", "set_rescor")


@dataclass
class Written:
    """One outcome's formulas, the main one first, and the `options` that its bf() has."""

    formulas: list[Tree]
    options: dict[str, object] = field(default_factory=dict)

    def with_left(self, left: Tree) -> "Written":
        """The same formulas for another outcome."""
        main, *further = self.formulas
        return Written([replace(main, args=(left, main.args[1])), *further], dict(self.options))

    @property
    def left(self) -> Tree:
        """The left side of the main formula."""
        return self.formulas[0].args[0]

    @property
    def outcome(self) -> Tree:
        """The left side, less any bar and what follows it."""
        return (self.left.args[0] if self.left.kind == "|" else self.left).bare


def split(
    statements: Sequence[Tree], options: Mapping[str, object]
) -> tuple[list[Written], dict[str, object]]:
    """Each outcome as it was written, and the options with any that the text sets."""
    options = dict(options)
    written: list[Written] = []
    for piece in _pieces(statements):
        if piece.is_call("set_rescor"):
            options["rescor"] = truth_of(piece.args[0]) if piece.args else True
        elif piece.kind == "keyword" and piece.name == "rescor":
            options["rescor"] = truth_of(piece)
        elif piece.is_call(*_BEGINNING):
            written.append(_within_bf(piece))
        elif piece.is_call(*_ADDING) and written:
            _add(piece, written[-1])
        elif piece.kind == "call" and written:  # as in bf(y ~ x) + poisson()
            written[-1].options["family"] = piece.text
        elif written and _is_for_parameter(two_sided(piece).args[0], written[-1], options):
            written[-1].formulas.append(piece)
        else:
            written.append(Written([two_sided(piece)]))
    return [single for several in written for single in _unbound(several)], options


def _pieces(statements: Sequence[Tree]) -> Iterator[Tree]:
    for statement in statements:
        is_sum = statement.kind == "+" and statement.args[0].is_call(*_WRAPPERS)
        if is_sum or statement.is_call("mvbf", "mvbrmsformula"):
            yield from _pieces(statement.args)
        else:
            yield statement


def _within_bf(call: Tree) -> Written:
    unnamed = [argument for argument in call.args if argument.kind != "keyword"]
    written = Written([two_sided(formula) for formula in unnamed[:1] or [call]])
    for formula in unnamed[1:]:
        if formula.is_call(*_ADDING):
            _add(formula, written)
        else:
            written.formulas.append(two_sided(formula))
    for keyword in (argument for argument in call.args if argument.kind == "keyword"):
        (value,) = keyword.args
        if keyword.name == "nl":
            written.options["nl"] = truth_of(value)
        elif keyword.name == "family":
            written.options["family"] = value.name if value.kind == "text" else value.text
        elif keyword.name == "quantile" and value.kind == "number":
            written.options["quantile"] = value.value
        elif keyword.name == "autocor":
            raise ModelError(
                "Within bf(), autocor= is not supported. Add its term to the formula, as in "
                "y ~ x + ar(time, g)."
            )
        else:
            raise ModelError(
                f"Within bf(), {keyword.text} is not supported; only nl=, family= and quantile= "
                "are. To fix a parameter, give it a number in priors=."
            )
    return written


def _add(call: Tree, written: Written) -> None:
    """lf() has further formulas. nlf() spells out one name of a curve, and so replaces it there."""
    for formula in map(two_sided, call.args):
        target, right = formula.args
        main = written.formulas[0]
        if call.name == "lf":
            written.formulas.append(formula)
        elif target.kind == "column" and target.name in main.args[1].columns:
            inner = Tree("()", None, (right,), f"({right.text})")
            curve = with_replaced(main.args[1], {target: inner})
            written.formulas[0] = replace(main, args=(main.args[0], curve))
        else:
            raise ModelError(f"{call.text} is not supported: only the main formula may be a curve.")


def _is_for_parameter(left: Tree, before: Written, options: Mapping[str, object]) -> bool:
    """Whether a formula is for a parameter of the outcome before it, and not for a new outcome."""
    if left.kind == "+":  # as in a + b ~ 1
        return True
    if left.kind != "column":
        return False
    is_in_curve = column(left.name) in _outside_calls_of_mi(before.formulas[0].args[1])
    if (options.get("nl") or before.options.get("nl")) and is_in_curve:
        return True
    families: list[Family] = list(FAMILIES.values())
    with suppress(ModelError):  # as for a list of families
        families.append(chosen_family(options))
    return any(family.parameter_named(left.text) for family in families)


def _outside_calls_of_mi(tree: Tree) -> list[Tree]:
    if tree.is_call(*UNCERTAIN):
        return []
    return [tree, *(inner for argument in tree.args for inner in _outside_calls_of_mi(argument))]


def _unbound(written: Written) -> list[Written]:
    """`mvbind(a, b) | weights(w) ~ x` is a formula for a, and the same for b."""
    bound, left = written.outcome, written.left
    if not bound.is_call("mvbind"):
        return [written]
    if any(outcome.kind == "keyword" or not outcome.columns for outcome in bound.args):
        raise ModelError(f"Cannot read {bound.text}. Write it as mvbind(y1, y2).")
    has_bar = left.kind == "|"
    lefts = [replace(left, args=(x, left.args[1])) if has_bar else x for x in bound.args]
    return [written.with_left(own) for own in lefts]
