"""`typedtensor check`: mypy with the plugin, and no configuration."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Final

STRICT: Final = "--strict-shapes"
SHOW: Final = "--show-shapes"
FOLLOW: Final = "--follow-libraries"

_MODULES: Final = ("-m", "--module", "-p", "--package", "-c", "--command")
_TAKE_NO_PATH: Final = (*_MODULES, "--cache-dir")
_GITIGNORE: Final = "--exclude-gitignore"
_SKIPPED: Final = ("__pycache__", "site-packages", "node_modules")


def check(arguments: Sequence[str]) -> int:
    """Print the report on some files and give the exit status. Other options are mypy's."""
    named, excluded = _paths(arguments)
    notebooks = [path for path in named if _is_notebook(path)]
    done = set(notebooks)  # The arguments in which there is nothing for mypy.
    for folder in filter(os.path.isdir, named):
        files = list(_files_under(folder, excluded, _GITIGNORE in arguments))
        found = [path for path in files if _is_notebook(path) and _uses_tensors(path)]
        notebooks += found
        if found and not any(path.endswith((".py", ".pyi")) for path in files):
            done.add(folder)
    if not notebooks:
        return _check_sources(arguments)
    from .notebooks import check_notebooks

    notebooks = list(dict.fromkeys(map(os.path.normpath, notebooks)))
    rest = [argument for argument in arguments if argument not in done]
    status = _check_sources(rest) if any(map(_names_sources, rest)) else 0
    return max(status, check_notebooks(notebooks, strict=STRICT in rest, show=SHOW in rest))


def _paths(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments that may name a file or a folder, and the patterns of `--exclude`."""
    named, excluded = [], []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous == "--exclude" or argument.startswith("--exclude="):
            excluded.append(argument.removeprefix("--exclude="))
        elif not argument.startswith("-") and previous not in _TAKE_NO_PATH:
            named.append(argument)
    return named, excluded


def _files_under(folder: str, excluded: list[str], obeys_git: bool) -> Iterator[str]:
    """But for those that mypy would pass over."""

    def is_wanted(parent: str, name: str, end: str = "") -> bool:
        path = os.path.relpath(os.path.join(parent, name)).replace(os.sep, "/") + end
        is_skipped = name.startswith(".") or name in _SKIPPED
        with suppress(re.error):  # mypy says what is wrong with the pattern.
            is_skipped = is_skipped or any(re.search(pattern, path) for pattern in excluded)
        if obeys_git and not is_skipped and find_spec("mypy"):
            from ..mypy._compat import is_ignored_by_git

            return not is_ignored_by_git(os.path.abspath(path))
        return not is_skipped

    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_wanted(parent, name, "/"))
        kept = (x for x in sorted(names) if x.endswith((".py", ".pyi")) or _is_notebook(x))
        yield from (os.path.join(parent, name) for name in kept if is_wanted(parent, name))


def _is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def _uses_tensors(notebook: str) -> bool:
    """Whether it names the library. One that cannot be read is reported, as a source file is."""
    try:
        return b"typedtensor" in Path(notebook).read_bytes()
    except OSError:
        return True


def _names_sources(argument: str) -> bool:
    return argument in _MODULES or argument.endswith((".py", ".pyi")) or os.path.isdir(argument)


def _check_sources(arguments: Sequence[str]) -> int:
    if find_spec("mypy") is None:
        print(
            "typedtensor: checking needs mypy, which is not installed; "
            "get it with `pip install mypy`",
            file=sys.stderr,
        )
        return 2
    from ..mypy._running import run

    rest = [argument for argument in arguments if argument not in (STRICT, SHOW, FOLLOW)]
    report = run(
        rest,
        strict=STRICT in arguments,
        show=SHOW in arguments,
        follow_libraries=FOLLOW in arguments,
    )
    sys.stdout.write(report.output)
    sys.stderr.write(report.complaints)
    return report.status
