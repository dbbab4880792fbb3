"""The texts that are checked: unsaved buffers, files, and the last good text of a broken one."""

from __future__ import annotations

import os
import tokenize
from collections.abc import Container, Mapping
from contextlib import suppress

from ..._analysis import Source
from ..records import LARGEST_FILE
from ..text import normalised
from .parsing import Parser


class Files:
    def __init__(self) -> None:
        self._buffers: Mapping[str, str] = {}
        self._texts: dict[str, str | None] = {}
        self._good: dict[tuple[str, str], Source] = {}
        self._parsers: dict[tuple[str, str], Parser] = {}

    def show(self, buffers: Mapping[str, str]) -> None:
        """Take these in the place of their files, and look at the disk anew."""
        self._buffers, self._texts = buffers, {}

    def keep_to(self, paths: Container[str]) -> None:
        self._good = {key: x for key, x in self._good.items() if key[1] in paths}
        self._parsers = {key: x for key, x in self._parsers.items() if key[1] in paths}

    def exists(self, path: str) -> bool:
        return path in self._buffers or os.path.isfile(path)

    def text(self, path: str) -> str | None:
        """The text as it is now, or enough of it to see that it is too large."""
        if path not in self._texts:
            text = self._buffers[path] if path in self._buffers else _on_disk(path)
            self._texts[path] = text and normalised(text)
        return self._texts[path]

    def is_too_large(self, path: str) -> bool:
        return len(self.text(path) or "") > LARGEST_FILE

    def source(self, module: str, path: str) -> Source | None:
        """The last text that parsed, so that half a line in one file spoils none that imports it.

        While the text stays the same, so does the object.
        """
        text, key = self.text(path), (module, path)
        if text is None or self.is_too_large(path):
            self._good.pop(key, None)
            self._parsers.pop(key, None)
        elif key not in self._good or self._good[key].text != text:
            with suppress(SyntaxError):
                new = Source(module, path, text)
                new.tree = self._parsers.setdefault(key, Parser()).tree(text)
                self._good[key] = new
        return self._good.get(key)


def _on_disk(path: str) -> str | None:
    if not os.path.isfile(path):
        return "" if os.path.isdir(path) else None  # A package may be just a folder.
    try:
        with tokenize.open(path) as file:
            return file.read(LARGEST_FILE + 1)
    except (OSError, SyntaxError, UnicodeError):
        return None
