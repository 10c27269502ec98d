"""The `posteriori` command. Each subcommand has a file; heavy imports wait until one runs."""

from posteriori.cli.app import main

__all__ = ["main"]
