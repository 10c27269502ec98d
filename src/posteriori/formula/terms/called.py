"""`CalledTerm`: what a kind of term that is written as a call adds to a model."""

from collections.abc import Container
from dataclasses import replace
from typing import ClassVar

from posteriori.data import Table
from posteriori.formula.design.columns import DesignColumn, Piece
from posteriori.formula.design.memory import Variable, VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.calls import TermCall
from posteriori.formula.notation.functions import Label
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.context import Context
from posteriori.graph import Operand


class CalledTerm(TermCall):
    """A kind of term is a subclass, and a row of `kinds.TERMS`.

    One that changes the likelihood keeps the `declare` below, which adds nothing to the predictor.
    The assembly finds it by `side.called(ItsClass)`.
    """

    # Whether the likelihood is still a product over rows, given the unknowns and what the first
    # table settled. If not, no rows are let go.
    is_row_wise: ClassVar[bool] = True
    # Whether it is a continuous function of its `values`
    is_smooth: ClassVar[bool] = False

    @property
    def is_rough(self) -> bool:
        """Whether it has no derivative in its `values`, anywhere."""
        return False

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        """Those that can be given a prior."""
        return []

    def derived(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        """Those that are reported, and take their prior from others."""
        return []

    def declare(self, context: Context) -> Operand:
        """Declare its unknowns, and give what it adds to each row's linear predictor."""
        return 0.0

    def with_harmless_gaps_filled(self, table: Table, read_once: Container[str]) -> Table:
        """The table without those gaps, in columns that it alone reads, on which no row depends."""
        return table

    def why_outgrown(self, rows: Rows) -> str | None:
        """Why what the first table settled for it does not serve these rows; None if it does.

        A refit then forgets each key of the memory that holds the text of the call.
        """
        return None

    def as_column(self, level: Label | None = None) -> DesignColumn:
        """The call as what a parameter is about, as in `sd(s(x))`."""
        return (Piece(Variable(self.call, "numbers"), level),)

    def as_short_column(self) -> DesignColumn:
        """The same with its variables alone, as in `sd(car(area))`."""
        text = f"{self.call.name}({':'.join(variable.text for variable in self.variables)})"
        return (Piece(Variable(replace(self.call, text=text), "numbers")),)
