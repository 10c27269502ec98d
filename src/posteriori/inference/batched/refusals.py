"""The error for what batches cannot do."""

from posteriori.errors import ModelError


class Unbatchable(ModelError):
    """The model needs all its rows at once."""


def unbatchable(reason: str, remedy: str = "") -> Unbatchable:
    """The error, with the remedy that always remains."""
    whole = "pass the data as `posteriori.data.read_table(data)`, which holds all rows in memory"
    advice = f"{remedy}, or {whole}" if remedy else whole[0].upper() + whole[1:]
    return Unbatchable(f"This model cannot be fitted in batches: {reason}. {advice}.")
