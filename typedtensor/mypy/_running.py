"""Running mypy with the plugin, for those who have no configuration of their own."""

from __future__ import annotations

import os
import sys
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, NamedTuple

from mypy import api, build, util
from mypy.errors import CompileError
from mypy.main import process_options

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


@contextmanager
def _configured(arguments: Sequence[str]) -> Iterator[list[str]]:
    # mypy searches `sys.path`, where an editable install that uses an import hook is not.
    home = Path(__file__).resolve().parents[2]
    is_on_path = any(Path(entry).resolve() == home for entry in sys.path[1:] if entry)
    with TemporaryDirectory() as folder:
        settings = Path(folder, "mypy.ini")
        path = "" if is_on_path else home
        settings.write_text(_SETTINGS.format(cache=_cache_folder(), path=path), encoding="utf-8")
        yield ["--config-file", str(settings), *arguments]


def run(arguments: Sequence[str], *, strict: bool = False, show: bool = False) -> Report:
    """`strict` also reports where sizes become unknown; `show` lists the sources with shapes."""
    with _configured(arguments) as command:
        if not strict and not show:
            return Report(*api.run(command))
        output, complaints = StringIO(), StringIO()
        try:
            return _surveyed(command, strict, show, output, complaints)
        except SystemExit as stop:  # A wrong option, or `--help`.
            return Report(output.getvalue(), complaints.getvalue(), 2 if stop.code else 0)
        except CompileError as error:
            return Report("".join(f"{line}\n" for line in error.messages), "", 2)


def _surveyed(
    command: list[str], strict: bool, show: bool, output: StringIO, complaints: StringIO
) -> Report:
    sources, options = process_options(command, stdout=output, stderr=complaints)
    options.export_types = options.preserve_asts = True
    # Keeping the trees is enough. A module's own setting would also have its stubs' bodies checked.
    options.per_module_options["*.*"] = {"preserve_asts": False}
    options.build_per_module_cache()
    options.num_workers = 0
    for source in sources:
        if source.text is None and source.path is not None:
            try:  # A source that is given as text is checked again, whatever the cache holds.
                with tokenize.open(source.path) as file:
                    source.text = file.read()
            except (OSError, SyntaxError, UnicodeError):
                pass  # mypy says why it cannot be read.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2**14))
    result = build.build(sources, options, stdout=output, stderr=complaints)
    listing, messages = [], list(result.errors)
    for source in sources:
        survey, path = Survey(result.files[source.module], result.types), source.path or "<string>"
        path = result.manager.errors.simplify_path(path)
        if show:
            listing += [f"==> {path} <=="] * (len(sources) > 1)
            listing += [*survey.annotated(source.text or ""), ""]
        for line, message in survey.losses() if strict else []:
            if not any(old.startswith(f"{path}:{line}: error") for old in result.errors):
                messages.append(f"{path}:{line}: error: {message}  [{UNKNOWN_SIZE}]")
    errors, _, files = util.count_stats(messages)
    formatter = util.FancyFormatter(output, complaints, hide_error_codes=False)
    summary = formatter.format_success(len(sources), use_color=False)
    if errors:
        summary = formatter.format_error(errors, files, len(sources), use_color=False)
    lines = [*listing, *messages, *[summary] * options.error_summary]
    return Report("".join(f"{line}\n" for line in lines), complaints.getvalue(), min(errors, 1))
