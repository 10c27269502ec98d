"""The list of subcommands, and the way that each of them ends."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from posteriori.cli import calibrate, explore, fit, output, predict, saved
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.version import __version__

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # formatting the help with Rich would double the time to show it
)
app.command("fit", epilog=fit.EXAMPLES)(fit.fit)
app.command("update", epilog=saved.UPDATE_EXAMPLES)(saved.update)
app.command("predict", epilog=predict.EXAMPLES)(predict.predict)
app.command("show", epilog=saved.SHOW_EXAMPLES)(saved.show)
app.command("compare", epilog=saved.COMPARE_EXAMPLES)(saved.compare)
app.command("calibrate", epilog=calibrate.EXAMPLES)(calibrate.calibrate)
app.command("explore", epilog=explore.EXAMPLES)(explore.explore)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"posteriori {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fast, checked Bayesian inference from a table and a formula.

    \b
    Example:
      posteriori fit plants.csv "height ~ water + (1 | bench)"

    Exit status: 0 done, 2 bad input, 3 the answer failed its checks.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, by default with the arguments of the process, and return its status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a label may not fit the locale
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.tell(f"Warning: {message}")
            # Left to read them itself, Typer expands data[1].csv to data1.csv on Windows.
            status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return output.INTERRUPTED
    except OSError as error:
        if not _is_closed_pipe(error):
            output.tell(f"Error: {error}")
        # Python flushes again when it exits, and would print the same error.
        if sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return output.FAILED
    return status


def _is_closed_pipe(error: OSError) -> bool:
    """Windows reports one as an invalid argument."""
    is_of_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or is_of_windows


def _run(arguments: Sequence[str]) -> int:
    try:
        app(arguments, prog_name="posteriori")
    except SystemExit as stop:
        return int(stop.code or 0)
    except (DataError, ModelError) as error:
        output.tell(f"Error: {error}")
        return output.BAD_INPUT
    except UnreliableError as error:
        output.tell(f"Error: {error}")
        return output.UNRELIABLE
    except MemoryError:
        output.tell("Error: The memory ran out. Try fewer draws, rows or terms.")
        return output.FAILED
    return output.DONE
