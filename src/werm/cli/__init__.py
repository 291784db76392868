"""The `werm` command."""

from werm.cli.main import main

__all__ = ["main"]
