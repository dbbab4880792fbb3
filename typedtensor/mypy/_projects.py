"""The user's files and what they import. A run that has nothing to check needs no more."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

from mypy.options import Options

from .. import _analysis as analysis
from .._analysis.finding import Disk, import_folders, project_folders, root_of
from .._analysis.sources import LIBRARY, Source
from ._compat import text_given

if TYPE_CHECKING:
    from ._findings import Findings


class Projects:
    """The user's files as they are on disk, with the folders that mypy's settings add."""

    def __init__(self, settings: Options) -> None:
        listed = os.environ.get("MYPYPATH", "").split(os.pathsep)
        folders = [
            *filter(None, listed),
            *settings.mypy_path,
            *project_folders("."),
            *import_folders(),
        ]
        self._folders = list(dict.fromkeys(map(os.path.abspath, folders)))
        self._shadows = {os.path.abspath(path): other for path, other in settings.shadow_file or ()}
        self.disk = Disk()
        self._finders: dict[str, Callable[[str], Source | None]] = {}
        self._projects: dict[object, analysis.Project] = {}
        self._inputs: dict[Source, list[Source]] = {}
        self._findings: dict[Source, Findings | None] = {}

    def source(self, module: str, path: str) -> Source | None:
        if not os.path.exists(path) and (text := text_given(module)) is not None:
            return self.disk.given(module, path, text)
        if (shadow := self._shadows.get(os.path.abspath(path))) is not None:
            found = self.disk.read(module, shadow)
            return found and self.disk.given(module, path, found.text)
        return None if path.endswith(".pyi") else self.disk.read(module, path)

    def _finder(self, source: Source) -> Callable[[str], Source | None]:
        root = root_of(source.module, source.path)
        if root not in self._finders:
            self._finders[root] = cache(partial(self.disk.find, [root, *self._folders]))
        return self._finders[root]

    def project(self, source: Source) -> analysis.Project:
        if (find := self._finder(source)) not in self._projects:
            self._projects[find] = analysis.Project(find)
        return self._projects[find]

    def inputs(self, source: Source) -> list[Source]:
        """It and all that it imports."""
        if source not in self._inputs:
            self._inputs[source] = self._with_imports(source)
        return self._inputs[source]

    def _with_imports(self, source: Source) -> list[Source]:
        find, found, names = self._finder(source), [source], {source.module}
        for each in found:
            fresh = {x for x in each.imports - names if x.partition(".")[0] != LIBRARY}
            names |= fresh
            found += filter(None, map(find, sorted(fresh)))
        return found

    def uses_tensors(self, source: Source) -> bool:
        return any(LIBRARY in each.imports for each in self.inputs(source))

    def findings(self, source: Source) -> Findings | None:
        """`None` for a module that has nothing to do with tensors."""
        if source not in self._findings:
            is_ours = self.uses_tensors(source) and source.is_readable
            self._findings[source] = self._surveyed(source) if is_ours else None
        return self._findings[source]

    def _surveyed(self, source: Source) -> Findings:
        with _made_to_last():
            from ._findings import Findings

            return Findings(self.project(source).survey(source))


@contextmanager
def _made_to_last() -> Iterator[None]:
    """mypy keeps the findings to its end. As it does with its own trees, they go straight to the
    collector's oldest generation, since a look at the young would take in all of mypy's too."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.freeze()
            gc.unfreeze()
            gc.enable()
