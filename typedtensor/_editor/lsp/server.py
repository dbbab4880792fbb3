"""The messages of the Language Server Protocol that the server takes."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Final

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from ... import __version__
from ..records import Fix
from ..text import with_plain_ends
from .documents import Buffer, Document
from .session import Session, diagnostic

_PYTHON_CELLS: Final = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithCells([types.NotebookCellLanguage("python")])]
)

server: Final = LanguageServer("typedtensor", __version__, notebook_document_sync=_PYTHON_CELLS)
session: Final = Session(server)


def serve() -> None:
    """Over standard input and output, until the editor closes them."""
    session.engine.start()
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:  # pygls closes it.
            server.start_io(stdout=output)
    finally:
        session.end()


@server.feature(types.INITIALIZED)
def initialized(_: types.InitializedParams) -> None:
    workspace = server.client_capabilities.workspace
    watching = workspace and workspace.did_change_watched_files
    if watching and watching.dynamic_registration:
        method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
        files = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*.py")])
        registration = types.Registration(method, method, files)
        server.client_register_capability(types.RegistrationParams([registration]))


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def changed_on_disk(_: types.DidChangeWatchedFilesParams) -> None:
    session.recheck()


# Files and notebooks


def _open(items: Iterable[types.TextDocumentItem]) -> None:
    for item in items:
        session.buffers[item.uri] = Buffer(item.uri, item.version, with_plain_ends(item.text))


def _open_cells(items: Iterable[types.TextDocumentItem]) -> None:
    _open(item for item in items if item.language_id == "python")


def _change(
    which: types.VersionedTextDocumentIdentifier,
    changes: Iterable[types.TextDocumentContentChangeEvent],
) -> None:
    if (buffer := session.buffers.get(which.uri)) is not None:
        codec = server.workspace.position_codec
        session.buffers[which.uri] = buffer.changed(which.version, changes, codec)


def _close(items: Iterable[types.TextDocumentIdentifier]) -> None:
    for item in items:
        session.buffers.pop(item.uri, None)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def opened(params: types.DidOpenTextDocumentParams) -> None:
    _open([params.text_document])
    session.update(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def changed(params: types.DidChangeTextDocumentParams) -> None:
    _change(params.text_document, params.content_changes)
    session.update(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: types.DidCloseTextDocumentParams) -> None:
    _close([params.text_document])
    session.update(params.text_document.uri)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
def notebook_opened(params: types.DidOpenNotebookDocumentParams) -> None:
    _open_cells(params.cell_text_documents)
    session.update(params.notebook_document.uri)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def notebook_changed(params: types.DidChangeNotebookDocumentParams) -> None:
    if (cells := params.change.cells) is None:
        return
    if cells.structure is not None:
        _close(cells.structure.did_close or ())
        _open_cells(cells.structure.did_open or ())
    for content in cells.text_content or ():
        _change(content.document, content.changes)
    session.update(params.notebook_document.uri)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def notebook_closed(params: types.DidCloseNotebookDocumentParams) -> None:
    _close(params.cell_text_documents)
    session.update(params.notebook_document.uri)


# Hints, hovers and fixes


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    uri = params.text_document.uri
    if (document := session.document_of(uri)) is None:
        return []
    start, end = document.span(uri, params.range)
    return [
        types.InlayHint(
            document.position(hint.place),
            hint.label,
            kind=types.InlayHintKind.Type,
            padding_left=True,
        )
        for hint in await session.hints(document)
        if start <= hint.place <= end
    ]


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def hover(params: types.HoverParams) -> types.Hover | None:
    uri = params.text_document.uri
    if (document := session.document_of(uri)) is None:
        return None
    found = await session.ask(document, session.engine.hover, document.place(uri, params.position))
    if found is None:
        return None
    # As Markdown, `[*Lead, H * D]` and a name such as `__x__` would lose their signs.
    text = types.MarkupContent(types.MarkupKind.PlainText, found.text)
    return types.Hover(text, document.range(found.span))


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix])
)
async def quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction]:
    uri = params.text_document.uri
    if (document := session.document_of(uri)) is None:
        return []
    fixes = await session.ask(document, session.engine.fixes, document.span(uri, params.range))
    return [_action(fix, document, is_first=not index) for index, fix in enumerate(fixes or ())]


def _action(fix: Fix, document: Document, is_first: bool) -> types.CodeAction:
    changes: dict[str, list[types.TextEdit]] = {}
    for span, text in fix.edits:
        uri = document.buffer_at(span.start.line).uri
        changes.setdefault(uri, []).append(types.TextEdit(document.range(span), text))
    return types.CodeAction(
        fix.title,
        kind=types.CodeActionKind.QuickFix,
        diagnostics=[diagnostic(fix.problem, document, {})],
        is_preferred=is_first,
        edit=types.WorkspaceEdit(changes=changes),
    )
