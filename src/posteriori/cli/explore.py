"""`posteriori explore`: interactive pages in the browser."""

import errno
from importlib.util import find_spec
from typing import Annotated

import typer

from posteriori.cli import output

EXAMPLES = """\b
Examples:
  posteriori explore
  posteriori explore --port 8000 --no-browser
"""


def explore(
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="The port; by default a free one."),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Move a prior, add data and watch the posterior, in a browser."""
    if find_spec("bokeh") is None:
        output.tell("Error: The explorer needs Bokeh: pip install 'posteriori[explorer]'")
        raise typer.Exit(output.FAILED)
    import threading
    import webbrowser

    from posteriori.explorer.server import serve

    def started(address: str) -> None:
        print(f"The explorer is at {address} until you press Ctrl+C.", flush=True)
        if not no_browser:  # some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    try:
        serve(port, started)
    except KeyboardInterrupt:
        return
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise
        output.tell(f"Error: Port {port} is taken or reserved. Try another, or leave --port out.")
        raise typer.Exit(output.BAD_INPUT) from None
