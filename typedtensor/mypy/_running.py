"""Running mypy with the plugin, for those who have no configuration of their own."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Final, NamedTuple

from mypy import api
from mypy.options import Options

from . import _compat
from ._compat import BuildSource
from ._projects import Projects

if TYPE_CHECKING:
    from .._analysis import Survey

_SETTINGS: Final = """\
[mypy]
plugins = typedtensor.mypy:lenient_plugin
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
        is_surveyed = strict or show
        output, complaints, status = api.run([*command, *["--no-error-summary"] * is_surveyed])
        if isinstance(status, str):  # The plugin stopped mypy before any file was read.
            return Report(output, f"{complaints}{status}\n", 2)
        if not is_surveyed or status > 1:
            return Report(output, complaints, status)
        try:
            sources, options = _compat.parse_command(command, StringIO(), StringIO())
        except SystemExit:  # It was asked for its help or its version.
            return Report(output, complaints, status)
    from .._analysis.listing import annotated

    surveys = _surveys(sources, options)
    listing, messages = [], output.splitlines()
    for path, survey in surveys.items():
        if show:
            listing += [*[f"==> {path} <=="] * (len(sources) > 1), *annotated(survey), ""]
        for problem in survey.losses(surveys.values()) if strict else []:
            start = f"{path}:{problem.node.lineno}: error: "
            if not any(old.startswith(start) for old in messages):
                messages.append(f"{start}{problem.message}  [{problem.code}]")
    summary, errors = _compat.summary(messages, len(sources), StringIO())
    lines = [*listing, *messages, *[summary] * options.error_summary]
    return Report("".join(f"{line}\n" for line in lines), complaints, min(errors, 1))


def _surveys(sources: list[BuildSource], options: Options) -> dict[str, Survey]:
    """By the name that mypy's messages give each file."""
    projects, found = Projects(options), {}
    for given in sources:
        path = given.path or "<string>"
        if (source := projects.source(given.module, path)) is not None and source.is_readable:
            found[os.path.normpath(path)] = projects.project(source).survey(source)
    return found
