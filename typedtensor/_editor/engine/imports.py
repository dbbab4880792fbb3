"""Under which name a file is imported, and where its own imports are looked for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..._analysis.finding import import_folders, project_folders


def locate(path: str, text: str, folders: Sequence[str]) -> tuple[str, list[str]]:
    """The file's module name, and the folders in which to look for what it imports."""
    file = Path(path)
    base, name = file.parent, "__main__"
    if file.suffix == ".py":
        while (base / "__init__.py").is_file() and base.name.isidentifier():
            base = base.parent
        base = _namespace_base(base, text, folders) or base
        parts = file.with_suffix("").relative_to(base).parts
        if all(part.isidentifier() for part in parts):
            name = ".".join(parts).removesuffix(".__init__")
    own = [folder for root in folders for folder in project_folders(root)]
    return name, list(dict.fromkeys([str(base), *own, *import_folders()]))


def _namespace_base(base: Path, text: str, folders: Sequence[str]) -> Path | None:
    """A folder without `__init__.py` is a package too, to a file that imports relatively."""
    if re.search(r"^\s*from\s+\.", text, re.MULTILINE):
        return next((Path(x) for x in folders if Path(x) in base.parents), None)
    return None
