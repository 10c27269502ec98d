"""A left side in the dialect of brms, lme4, Bambi or survival, as an outcome and options."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from posteriori.errors import ModelError
from posteriori.formula.notation.functions import arguments, bind
from posteriori.formula.notation.syntax import TRUTH_VALUES, Tree

# Each of brms's addition terms, after the bar: its arguments, and the options that they stand for.
_ADDITIONS = {
    "trials": ("x", {}),
    "rate": ("denom", {}),
    "weights": ("x", {"x": "weights"}),
    "se": ("x sigma?", {"x": "se"}),
    "cens": ("x y2?", {"x": "censored", "y2": "censored_to"}),
    "trunc": ("lb? ub?", {"lb": "lb", "ub": "ub"}),
}
# The option that se(errors, sigma=TRUE) sets
WITH_SIGMA = "with_sigma"
_UNSUPPORTED_ADDITIONS = ("thres", "cat", "dec", "subset", "index", "vint", "vreal", "bhaz")
# As an argument of trunc(), these set no bound.
_NO_BOUND = ("Inf", "-Inf", "np.inf", "-np.inf", "NULL", "None")
# The arguments that each type of Surv() has beside its first
_SURV_TYPES = {
    "right": ("event",),
    "left": ("event",),
    "counting": ("time2", "event"),
    "interval": ("time2", "event"),
    "interval2": ("time2",),
}


class Surv(NamedTuple):
    """A call of survival's Surv(), with its `type` made out as it is there."""

    type: str
    time: Tree
    time2: Tree | None = None
    event: Tree | None = None

    @classmethod
    def of(cls, call: Tree) -> "Surv":
        given = arguments(call)
        time, stated = given.pop("time"), given.pop("type", None)
        usual = "counting" if len(given) == 2 else "right"
        kind = usual if stated is None else stated.name
        if kind not in _SURV_TYPES:
            raise ModelError(
                f"In {call.text}, that type is not supported. Use one of {', '.join(_SURV_TYPES)}."
            )
        if _SURV_TYPES[kind] == ("event",) and len(given) == 1:
            return cls(kind, time, None, *given.values())
        if tuple(given) != _SURV_TYPES[kind] and (given or stated is not None):
            wanted = ", ".join(("time", *_SURV_TYPES[kind]))
            raise ModelError(f'Cannot read {call.text}. Write Surv({wanted}, type="{kind}").')
        return cls(kind, time, **given)

    @property
    def outcome(self) -> Tree:
        """The time that is modelled. A sum is one time here, and not several outcomes."""
        time = self.time2 if self.type == "counting" and self.time2 is not None else self.time
        return Tree("call", "I", (time,), time.text) if time.kind == "+" else time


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
        outcome = Surv.of(outcome).outcome
    elif outcome.is_call("censored") and _has_arguments(outcome, 2):
        imply("censored", outcome.args[1])
        outcome = outcome.args[0]
    elif outcome.is_call("p", "prop", "proportion") and _has_arguments(outcome, 2):
        outcome = _out_of(outcome.args[0], outcome.args[1], outcome.text)
    for addition in _additions(left):
        signature, options_of = _ADDITIONS[addition.name]
        for name, tree in bind(addition, signature).items():
            if addition.name == "trials":
                outcome = _out_of(outcome, tree, f"{outcome.text} | {addition.text}")
            elif addition.name == "rate":
                _require_poisson(addition, family)
            elif name == "sigma":
                options |= {WITH_SIGMA: "TRUE"} if truth_of(tree) else {}
            elif addition.name != "trunc" or tree.text not in _NO_BOUND:
                imply(options_of[name], tree)
    if is_proportion(outcome, family):
        outcome = _of_proportion(outcome, options.pop("weights", None))
    return outcome, options


def with_offset_of_rate(left: Tree, right: Tree) -> Tree:
    """The right side, with the offset(log(t)) that `y | rate(t)` on the left stands for."""
    for rate in (addition for addition in _additions(left) if addition.is_call("rate")):
        (exposure,) = bind(rate, _ADDITIONS["rate"][0]).values()
        logged = Tree("call", "log", (exposure,), f"log({exposure.text})")
        offset = Tree("call", "offset", (logged,), f"offset({logged.text})")
        summands = right.args if right.kind == "+" else (right,)
        return Tree("+", None, (*summands, offset), f"{right.text} + {offset.text}")
    return right


def _require_poisson(rate: Tree, family: str) -> None:
    if family != "poisson":
        raise ModelError(
            f"{rate.text} is not supported with the {family} family, where brms may scale the "
            "shape too. To scale the mean alone, add offset(log(exposure)) to the predictors."
        )


def truth_of(tree: Tree) -> bool:
    """The value of R's TRUE or FALSE, alone or after a keyword."""
    text = (tree.args[0] if tree.kind == "keyword" else tree).text
    truths = {**TRUTH_VALUES, "T": 1, "F": 0}
    if text not in truths:
        raise ModelError(f"{tree.text} needs TRUE or FALSE.")
    return bool(truths[text])


def is_proportion(outcome: Tree, family: str) -> bool:
    """Whether this is lme4's `k/n`, for k successes in n trials."""
    return outcome.bare.kind == "/" and family in (
        "binomial",
        "beta_binomial",
        "zero_inflated_binomial",
    )


def _additions(left: Tree) -> Iterator[Tree]:
    """The calls after the bar of `y | trials(n) + weights(w)`."""
    if left.kind != "|":
        return
    after = left.args[1]
    seen = set()
    for addition in after.args if after.kind == "+" else [after]:
        if addition.is_call(*_UNSUPPORTED_ADDITIONS):
            raise ModelError(f"brms's {addition.name}(), as in {addition.text}, is not supported.")
        if not addition.is_call(*_ADDITIONS) or addition.name in seen:
            raise ModelError(
                f"Cannot read {addition.text!r} after the outcome's bar, where trials(n), "
                "rate(exposure), weights(w), cens(flags), trunc(lb=, ub=) and se(errors) may each "
                "stand once."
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
