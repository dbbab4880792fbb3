"""Running mypy with the plugin, for those who have no configuration of their own."""

from __future__ import annotations

import os
import sys
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, NamedTuple

from mypy import api
from mypy.options import Options

from . import _compat
from ._compat import BuildSource
from .diagnostics.survey import UNKNOWN_SIZE, Survey

_SETTINGS: Final = """\
[mypy]
plugins = typedtensor.mypy
allow_redefinition = True
check_untyped_defs = True
disable_error_code = import-untyped
cache_dir = {cache}
mypy_path = {path}

[mypy-typedtensor.*]
follow_imports = silent
"""
_SKIPPED: Final = """
[mypy-{packages}]
follow_imports = skip
follow_imports_for_stubs = True
"""
_ALWAYS_READ: Final = {"typedtensor", "numpy", "typing_extensions", "mypy_extensions"}
_LIBRARY_FOLDERS: Final = ("site-packages", "dist-packages")


class Report(NamedTuple):
    """What to print, and mypy's exit status: 1 for errors in the code, 2 if it could not check."""

    output: str
    complaints: str
    status: int


def _cache_folder() -> str:
    """Apart from a project's own, which other settings would keep making stale."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("TYPEDTENSOR_CACHE") or user_cache_path("typedtensor")) / "mypy"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return os.devnull
    return str(folder) if os.access(folder, os.W_OK) else os.devnull


def _other_libraries(sources: list[BuildSource], options: Options) -> list[str]:
    """The installed packages that say nothing of shapes, and that no file of the user's hides."""
    is_installed: dict[str, bool] = {}
    for folder in map(Path, _compat.search_folders(sources, options)):
        for entry in os.listdir(folder) if folder.is_dir() else ():
            name = entry.partition(".")[0].removesuffix("-stubs")
            is_installed.setdefault(name, folder.name in _LIBRARY_FOLDERS)
    kept = _ALWAYS_READ | sys.stdlib_module_names | {x.module.partition(".")[0] for x in sources}
    return sorted(x for x in is_installed if is_installed[x] and x.isidentifier() and x not in kept)


def _objects_to_any(options: Options) -> bool:
    """What comes from a library that is not read is `Any`, and these would call that an error."""
    return (
        options.warn_return_any
        or options.warn_unused_ignores
        or options.disallow_subclassing_any
        or options.disallow_untyped_decorators
        or options.disallow_any_unimported
    )


@contextmanager
def _configured(arguments: Sequence[str], follow_libraries: bool) -> Iterator[list[str]]:
    """mypy's command line, whose configuration file lasts as long as the block."""
    # mypy searches `sys.path`, where an editable install that uses an import hook is not.
    home = Path(__file__).resolve().parents[2]
    is_on_path = any(Path(entry).resolve() == home for entry in sys.path[1:] if entry)
    text = _SETTINGS.format(cache=_cache_folder(), path="" if is_on_path else home)
    with TemporaryDirectory() as folder:
        file = Path(folder, "mypy.ini")
        file.write_text(text, encoding="utf-8")
        command = ["--config-file", str(file), *arguments]
        with suppress(SystemExit):  # The run itself will say what is wrong with an option.
            sources, options = _compat.parse_command(command, StringIO(), StringIO())
            is_asked = follow_libraries or _objects_to_any(options)
            if not is_asked and (skipped := _other_libraries(sources, options)):
                text += _SKIPPED.format(packages=",".join(f"{name}.*" for name in skipped))
                file.write_text(text, encoding="utf-8")
        yield command


def settings(
    arguments: Sequence[str], *, follow_libraries: bool = False
) -> tuple[list[BuildSource], Options]:
    """The files and options with which `typedtensor check ARGUMENTS` runs mypy.

    They read the user's code, typedtensor, NumPy and the standard library. Any other installed
    package is `Any`, unless `follow_libraries` is set. A wrong argument raises `SystemExit`.
    """
    with _configured(arguments, follow_libraries) as command:
        return _compat.parse_command(command, sys.stdout, sys.stderr)


def run(
    arguments: Sequence[str],
    *,
    strict: bool = False,
    show: bool = False,
    follow_libraries: bool = False,
) -> Report:
    """`strict` also reports where sizes become unknown; `show` lists the sources with shapes."""
    with _configured(arguments, follow_libraries) as command:
        if not strict and not show:
            output, complaints, status = api.run(command)
            if isinstance(status, str):  # The plugin stopped mypy before any file was read.
                return Report(output, f"{complaints}{status}\n", 2)
            return Report(output, complaints, status)
        return _survey(command, strict, show)


def _survey(command: list[str], strict: bool, show: bool) -> Report:
    output, complaints = StringIO(), StringIO()
    try:
        sources, options = _compat.parse_command(command, output, complaints)
        _read(sources)
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 2**14))
        built = _compat.build(sources, options, output, complaints)
    except SystemExit as stop:  # A wrong option, `--help`, or a plugin that does not fit.
        reason = f"{stop.code}\n" if isinstance(stop.code, str) else ""
        return Report(output.getvalue(), complaints.getvalue() + reason, 2 if stop.code else 0)
    except _compat.CompileError as error:
        return Report("".join(f"{line}\n" for line in error.messages), "", 2)
    listing, messages = [], list(built.messages)
    for source in sources:
        survey = Survey(built.trees[source.module], built.types)
        path = built.shown_path(source.path or "<string>")
        if show:
            listing += [f"==> {path} <=="] * (len(sources) > 1)
            listing += [*survey.annotated(source.text or ""), ""]
        for line, message in survey.losses() if strict else []:
            if not any(old.startswith(f"{path}:{line}: error") for old in built.messages):
                messages.append(f"{path}:{line}: error: {message}  [{UNKNOWN_SIZE}]")
    summary, errors = _compat.summary(messages, len(sources), output)
    lines = [*listing, *messages, *[summary] * options.error_summary]
    return Report("".join(f"{line}\n" for line in lines), complaints.getvalue(), min(errors, 1))


def _read(sources: list[BuildSource]) -> None:
    """A source that is given as text is checked again, whatever the cache holds."""
    for source in sources:
        if source.text is None and source.path is not None:
            # mypy says why a file cannot be read.
            with suppress(OSError, SyntaxError, UnicodeError), tokenize.open(source.path) as file:
                source.text = file.read()
