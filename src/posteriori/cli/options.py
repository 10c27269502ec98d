"""The arguments and options that several subcommands share."""

from typing import Annotated, Any

import typer


def option(metavar: str, text: str) -> Any:
    """An option that takes a value."""
    return typer.Option(metavar=metavar, help=text)


FILE_HELP = "A CSV, TSV, Excel, Parquet, Stata, SPSS or JSON file; - reads a pipe."

File = Annotated[str, typer.Argument(metavar="FILE", help=FILE_HELP)]
Sheet = Annotated[
    str | None, option("NAME", "The sheet of a workbook; by default the first table.")
]
Saved = Annotated[str, typer.Argument(metavar="SAVED", help="A fit that --save wrote.")]
Save = Annotated[str | None, option("PATH", "Keep the fit, for update, predict, show and compare.")]
NoRows = Annotated[bool, typer.Option("--no-rows", help="Leave the data out of the saved fit.")]
Report = Annotated[str | None, option("PATH", "Write a report, as one HTML file.")]
Export = Annotated[str | None, option("PATH", "Write the table as CSV, for a spreadsheet.")]
Prob = Annotated[
    list[str] | None, option("QUESTION", 'The probability of, say, "water > 2". Repeatable.')
]
Means = Annotated[
    list[str] | None,
    option(
        "COLUMN", 'The mean outcome at each value, as in soil or "water=2,8 | soil". Repeatable.'
    ),
]
Effect = Annotated[
    list[str] | None, option("COLUMN", "The contrasts of those means, or the slope. Repeatable.")
]
Explain = Annotated[
    bool, typer.Option("--explain", help="Also show the priors and each step taken.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, unrounded.")]
