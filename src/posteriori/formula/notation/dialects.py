"""A left side as brms, lme4, Bambi or survival writes it, in our own terms."""

from collections.abc import Mapping

from posteriori.errors import ModelError
from posteriori.formula.notation.functions import arguments
from posteriori.formula.notation.syntax import Tree

# The option that each of brms's additions after the bar stands for.
_ADDITIONS = {"weights": "weights", "cens": "censored", "se": "se"}


def outcome_and_options(
    left: Tree, family: str, given: Mapping[str, str]
) -> tuple[Tree, dict[str, str]]:
    """The outcome, and the `given` options with those that the left side implies."""
    given, added = dict(given), []

    def imply(option: str, tree: Tree) -> None:
        if not _spells(given.setdefault(option, tree.text), tree):
            raise ModelError(
                f"The formula has {tree.text} for {option}=, beside {given[option]}. Give only one."
            )

    if left.kind == "|":
        left, after = left.args
        added = list(after.args) if after.kind == "+" else [after]
    if left.is_call("Surv"):
        imply("censored", left)
        left = arguments(left)["time"]
    elif left.is_call("censored") and _has_arguments(left, 2):
        imply("censored", left.args[1])
        left = left.args[0]
    elif left.is_call("p", "prop", "proportion") and _has_arguments(left, 2):
        left = _out_of(left.args[0], left.args[1], left.text)
    for place, each in enumerate(added):
        is_known = each.is_call("trials", *_ADDITIONS) and _has_arguments(each, 1)
        if not is_known or any(each.value == earlier.value for earlier in added[:place]):
            raise ModelError(
                f"Cannot read {each.text!r} after the outcome's bar, where trials(n), weights(w), "
                "cens(flags) and se(errors) may each stand once. To add sigma to known errors, "
                "give it a prior."
            )
        if each.value == "trials":
            left = _out_of(left, each.args[0], f"{left.text} | {each.text}")
        else:
            imply(_ADDITIONS[each.value], each.args[0])
    if left.bare.kind == "/" and family == "binomial":  # lme4 gives the trials as weights
        successes, trials = left.bare.args
        if not _spells(given.pop("weights", trials.bare.text), trials):
            raise ModelError(
                f"Beside {left.text}, the weights can only be the trials, {trials.text!r}. To "
                "count rows several times, write the outcome as cbind(successes, failures)."
            )
        left = _out_of(successes, trials, left.text)
    return left, given


def _spells(text: str, tree: Tree) -> bool:
    given, *own = ("".join(x.replace("`", "").split()) for x in (text, tree.text, tree.bare.text))
    return given in own


def _has_arguments(call: Tree, count: int) -> bool:
    return len(call.args) == count and all(each.kind != "keyword" for each in call.args)


def _out_of(successes: Tree, trials: Tree, text: str) -> Tree:
    """cbind(k, n - k), under the name that was written."""
    less = Tree("-", None, (successes.bare,))
    failures = Tree("+", None, (trials, less), f"{trials.text} - {successes.text}")
    return Tree("call", "cbind", (successes, failures), text)
