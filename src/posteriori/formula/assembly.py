"""From the outcomes of a statement, each on its rows, to the observations of one model."""

from collections.abc import Sequence

from posteriori.formula.outcomes.likelihood import likelihood_of, observe, possible_responses
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.priors.declaring import Priors


def assemble(outcomes: Sequence[OutcomeParts], priors: Priors) -> None:
    """Declare the unknowns and observe the outcomes."""
    for parts in outcomes:
        observe(parts, likelihood_of(parts))
    responses = (possible_responses(parts.stated, parts.rows.memory) for parts in outcomes)
    priors.require_all_used(response for of_outcome in responses for response in of_outcome)
