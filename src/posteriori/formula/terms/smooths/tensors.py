"""`te(x, z)`, `ti(x, z)` and `t2(x, z)`: smooths in variables whose units may differ."""

from typing import cast

from posteriori.errors import ModelError
from posteriori.formula.design.smooths.penalised import Smoother
from posteriori.formula.design.smooths.products import Construction, TensorProduct, penalties
from posteriori.formula.notation.calls import Term
from posteriori.formula.terms.smooths.smooth import SmoothTerm

# Four margins of five functions each have 625 products.
_MOST_VARIABLES = 4


class TensorTerm(SmoothTerm):
    """All products of a spline or a cycle in each variable."""

    first_size = 5

    @property
    def construction(self) -> Construction:
        """The name that it was called by."""
        return cast("Construction", self.call.name)

    def smoother(self, periods: tuple[float | None, ...]) -> Smoother:
        return TensorProduct(self.construction, periods)

    def penalties(self) -> list[str | None]:
        if len(self.values) == 1:
            return [None]
        sets = penalties(self.construction, len(self.values))
        return [":".join(self.values[place].text for place in places) for places in sets]

    def free_terms(self) -> list[Term]:
        terms = super().free_terms()
        is_interaction_alone = self.construction == "ti"
        return [x for x in terms if len(x) == len(self.values)] if is_interaction_alone else terms

    def check(self) -> None:
        if len(self.values) > _MOST_VARIABLES:
            raise ModelError(f"{self.text} has more than {_MOST_VARIABLES} variables.")
        super().check()
