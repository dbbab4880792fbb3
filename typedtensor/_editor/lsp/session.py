"""What is open in the editor, and keeping its diagnostics true to the newest text."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

from ..process import Engine, EngineError
from ..records import LARGEST_FILE, Hint, Problem, Question, Report
from .documents import Buffer, Document

T = TypeVar("T")


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.engine = Engine()
        self.buffers: dict[str, Buffer] = {}
        self._server = server
        self._asking = ThreadPoolExecutor(1)
        self._waiting: dict[object, asyncio.Future[Any]] = {}  # the questions not yet answered
        self._documents: dict[str, Document] = {}  # By URI. The last is the last to be edited.
        self._edits = 0
        self._checking: asyncio.Task[None] | None = None
        self._published: dict[str, types.PublishDiagnosticsParams] = {}
        self._hints_given: dict[str, tuple[str, tuple[Hint, ...]]] = {}
        self._notices: set[tuple[str, str]] = set()
        self._fatal: dict[str, str] = {}  # By path, the text on which an engine died.

    def end(self) -> None:
        self._asking.shutdown(wait=False, cancel_futures=True)
        self.engine.stop()

    # What the editor tells

    def update(self, uri: str) -> None:
        """A file or a notebook was opened, edited or closed."""
        workspace = self._server.workspace
        self._documents.pop(uri, None)
        notebook = workspace.get_notebook_document(notebook_uri=uri)
        parts = [uri] if notebook is None else [cell.document for cell in notebook.cells]
        if buffers := [self.buffers[part] for part in parts if part in self.buffers]:
            self._documents[uri] = Document(
                self._path(uri), buffers, workspace.position_codec, is_notebook=notebook is not None
            )
        self.recheck()
        self.engine.interrupt()

    def recheck(self) -> None:
        self._edits += 1
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check_until_current())

    def _path(self, uri: str) -> str:
        if (path := uris.to_fs_path(uri)) is not None:
            return path
        # It was never saved, and imports as if it lay in the workspace.
        return os.path.join(self._server.workspace.root_path or os.sep, re.sub(r"\W", "_", uri))

    # What it asks

    def document_of(self, uri: str) -> Document | None:
        buffer = self.buffers.get(uri)
        return next((x for x in self._documents.values() if buffer in x.buffers), None)

    async def ask(self, document: Document, method: Callable[..., T], *arguments: Any) -> T | None:
        """An answer for all the texts as they now are, or none if the document has changed."""
        while document in self._documents.values():
            edits = self._edits
            answer = await self._answer(document, method, *arguments)
            if edits == self._edits:
                return answer
        return None

    async def hints(self, document: Document) -> tuple[Hint, ...]:
        report = await self.ask(document, self.engine.report) or Report()
        self._hints_given[document.path] = document.text, report.hints
        return report.hints

    async def _answer(self, document: Document, method: Callable[..., T], *more: Any) -> T | None:
        if self._fatal.get(document.path) == document.text:
            return None
        self._fatal.pop(document.path, None)
        edits, question = self._edits, self._question(document.path)

        def ask() -> T | None:
            """A request that has waited its turn may be about an old text, which would take a
            whole check to answer."""
            return method(question, *more) if edits == self._edits else None

        # Hints and diagnostics are asked for together, and come from the same report.
        if (key := (edits, document.path, method, more)) not in self._waiting:
            self._waiting[key] = asyncio.wrap_future(self._asking.submit(ask))
            self._waiting[key].add_done_callback(lambda _: self._waiting.pop(key))
        try:
            answer: T | None = await asyncio.shield(self._waiting[key])
            return answer
        except (EngineError, OSError) as error:
            self._fatal[document.path] = document.text
            self._tell(document.path, f"not checked until the next edit, since {error}")
            return None

    def _question(self, path: str) -> Question:
        workspace = self._server.workspace
        roots = [uris.to_fs_path(folder.uri) for folder in workspace.folders.values()]
        around = [x for x in [*roots, workspace.root_path] if x and Path(path).is_relative_to(x)]
        buffers = {x.path: x.text[: LARGEST_FILE + 1] for x in self._documents.values()}
        return Question(path, buffers, tuple(around[:1]))

    def _tell(self, path: str, notice: str) -> None:
        if (path, notice) not in self._notices:
            self._notices.add((path, notice))
            name = re.sub(r"[][]", "_", os.path.basename(path))  # VS Code would make a link.
            message = f"typedtensor: {name} is {notice}"
            params = types.ShowMessageParams(types.MessageType.Warning, message)
            self._server.window_show_message(params)

    # Diagnostics

    async def _check_until_current(self) -> None:
        while not await self._check_all():
            pass

    async def _check_all(self) -> bool:
        """The open documents, and then the files that they import. It stops at an edit."""
        edits, has_new_hints = self._edits, False
        pending = list(reversed(self._documents.values()))
        known = {document.path: document for document in pending}
        for document in pending:
            report = await self._answer(document, self.engine.report) or Report()
            if edits != self._edits:
                return False
            for path in sorted(report.imports.keys() - known.keys()):
                known[path] = self._unopened(path, report.imports[path])
                pending.append(known[path])
            if report.notice:
                self._tell(document.path, report.notice)
            self._publish(document, report, known)
            text, given = self._hints_given.get(document.path, ("", ()))
            has_new_hints |= text == document.text and given != report.hints
        shown = {buffer.uri for document in pending for buffer in document.buffers}
        for uri in self._published.keys() - shown:
            self._send(types.PublishDiagnosticsParams(uri, []))
            del self._published[uri]
        if has_new_hints:
            self._refresh_hints()
        return True

    def _unopened(self, path: str, text: str) -> Document:
        buffer = Buffer(uris.from_fs_path(path) or path, None, text)
        return Document(path, [buffer], self._server.workspace.position_codec, is_notebook=False)

    def _publish(self, document: Document, report: Report, known: Mapping[str, Document]) -> None:
        if document.buffers[0].version is None and report.text != document.text:
            return  # It changed on disk just now.
        found: dict[str, list[types.Diagnostic]] = {x.uri: [] for x in document.buffers}
        for problem in report.problems:
            if document.is_checked(line := problem.span.start.line):
                found[document.buffer_at(line).uri].append(diagnostic(problem, document, known))
        for buffer in document.buffers:
            self._send(
                types.PublishDiagnosticsParams(buffer.uri, found[buffer.uri], buffer.version)
            )

    def _send(self, params: types.PublishDiagnosticsParams) -> None:
        if self._published.get(params.uri) != params:
            self._published[params.uri] = params
            self._server.text_document_publish_diagnostics(params)

    def _refresh_hints(self) -> None:
        """The editor asks by itself only after an edit to the same buffer."""
        self._hints_given.clear()
        workspace = self._server.client_capabilities.workspace
        if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self._server.workspace_inlay_hint_refresh(None)


def diagnostic(
    problem: Problem, document: Document, known: Mapping[str, Document]
) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(
            known[link.path].location(link.line), known[link.path].worded(link.message, link.line)
        )
        for link in problem.links
        if link.path in known
    ]
    return types.Diagnostic(
        document.range(problem.span),
        document.worded(problem.message, problem.span.start.line),
        severity=types.DiagnosticSeverity.Error,
        code=problem.code,
        source="typedtensor",
        related_information=related or None,
    )
