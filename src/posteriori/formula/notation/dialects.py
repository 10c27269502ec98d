"""A left side in the dialect of brms, lme4, Bambi or survival, as an outcome and options."""

from collections.abc import Iterator, Mapping

from posteriori.errors import ModelError
from posteriori.formula.notation.functions import arguments
from posteriori.formula.notation.syntax import Tree

# The option that each of brms's addition terms, after the bar, stands for.
_ADDITIONS = {"weights": "weights", "cens": "censored", "se": "se"}


def outcome_and_options(
    left: Tree, family: str, given: Mapping[str, str]
) -> tuple[Tree, dict[str, str]]:
    """The outcome, and the `given` options with those that the left side implies."""
    options = dict(given)

    def imply(option: str, tree: Tree) -> None:
        if not _spells(options.setdefault(option, tree.text), tree):
            raise ModelError(
                f"The formula has {tree.text} for {option}=, beside {options[option]}. Give only "
                "one."
            )

    outcome = left.args[0] if left.kind == "|" else left
    if outcome.is_call("Surv"):
        imply("censored", outcome)
        outcome = arguments(outcome)["time"]
    elif outcome.is_call("censored") and _has_arguments(outcome, 2):
        imply("censored", outcome.args[1])
        outcome = outcome.args[0]
    elif outcome.is_call("p", "prop", "proportion") and _has_arguments(outcome, 2):
        outcome = _out_of(outcome.args[0], outcome.args[1], outcome.text)
    for addition in _additions(left):
        if addition.name == "trials":
            outcome = _out_of(outcome, addition.args[0], f"{outcome.text} | {addition.text}")
        else:
            imply(_ADDITIONS[addition.name], addition.args[0])
    if is_proportion(outcome, family):
        outcome = _of_proportion(outcome, options.pop("weights", None))
    return outcome, options


def is_proportion(outcome: Tree, family: str) -> bool:
    """Whether this is lme4's `k/n`, for k successes in n trials."""
    return outcome.bare.kind == "/" and family == "binomial"


def _additions(left: Tree) -> Iterator[Tree]:
    """The calls after the bar of `y | trials(n) + weights(w)`."""
    if left.kind != "|":
        return
    after = left.args[1]
    seen = set()
    for addition in after.args if after.kind == "+" else [after]:
        is_known = addition.is_call("trials", *_ADDITIONS) and _has_arguments(addition, 1)
        if not is_known or addition.name in seen:
            raise ModelError(
                f"Cannot read {addition.text!r} after the outcome's bar, where trials(n), "
                "weights(w), cens(flags) and se(errors) may each stand once. To add sigma to known "
                "errors, give it a prior."
            )
        seen.add(addition.name)
        yield addition


def _of_proportion(proportion: Tree, weights: str | None) -> Tree:
    """lme4 gives the trials again as weights."""
    successes, trials = proportion.bare.args
    if weights is not None and not _spells(weights, trials):
        raise ModelError(
            f"Beside {proportion.text}, the weights can only be the trials, {trials.text!r}. To "
            "count rows several times, write the outcome as cbind(successes, failures)."
        )
    return _out_of(successes, trials, proportion.text)


def _spells(text: str, tree: Tree) -> bool:
    """Whether an option's text is that of the tree, but for spaces, backticks and parentheses."""
    given, *own = ("".join(x.replace("`", "").split()) for x in (text, tree.text, tree.bare.text))
    return given in own


def _has_arguments(call: Tree, count: int) -> bool:
    return len(call.args) == count and all(arg.kind != "keyword" for arg in call.args)


def _out_of(successes: Tree, trials: Tree, text: str) -> Tree:
    """cbind(k, n - k), under the name that was written."""
    less = Tree("-", None, (successes.bare,))
    failures = Tree("+", None, (trials, less), f"{trials.text} - {successes.text}")
    return Tree("call", "cbind", (successes, failures), text)
