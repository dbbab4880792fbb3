"""The command line's arguments, and how its errors end."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from .. import __version__
from .._errors import TypedTensorError
from .terminal import printable


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status."""
    try:
        status = _dispatch(sys.argv[1:] if arguments is None else list(arguments))
        sys.stdout.flush()
        return status
    except TypedTensorError as error:
        print("typedtensor:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `typedtensor inspect FILE | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _dispatch(arguments: list[str]) -> int:
    parser = _parser()
    # What follows `check` is for mypy, in its order, whether or not it looks like an option.
    if arguments[:1] == ["check"] and arguments[1:] not in ([], ["-h"], ["--help"]):
        from .check import check

        return check(arguments[1:])
    given = parser.parse_args(arguments)
    if given.command == "demo":
        from .demo import demo

        return demo()
    if given.command == "lsp":
        return _serve()
    if given.command == "inspect":
        from .inspect import inspect

        return inspect(given.file, given.verify)
    parser.print_help()
    return 0


def _serve() -> int:
    if find_spec("pygls") is None:
        print(
            "typedtensor: the language server needs pygls, which is not installed; "
            "get it with `pip install pygls`",
            file=sys.stderr,
        )
        return 2
    from .._editor.lsp.server import serve

    serve()
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="typedtensor",
        description="Tensors that carry their shape, dtype and gradient tape in their type.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")

    check = command("check", "find shape, dtype and tape mistakes without running the code")
    check.add_argument(
        "files", nargs="+", metavar="FILE", help="files, notebooks, folders and mypy's options"
    )
    for option, effect in [
        ("--strict-shapes", "also report each place where a size becomes unknown"),
        ("--show-shapes", "print the source with each line's shape"),
        ("--follow-libraries", "also read the types of installed packages, which is slower"),
    ]:
        check.add_argument(option, action="store_true", help=effect)
    server = command("lsp", "show shapes in an editor, as a language server")
    server.add_argument(
        "--stdio", action="store_true", help="some editors pass it; it is the default"
    )
    command("demo", "see a mis-sized network rejected, and the corrected one trained")
    listing = command("inspect", "list what a checkpoint holds")
    listing.add_argument(
        "file", type=Path, metavar="FILE", help="safetensors, npz, or an index or folder of shards"
    )
    listing.add_argument("--verify", action="store_true", help="also read and check every tensor")
    return parser
