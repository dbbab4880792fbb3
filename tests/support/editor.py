"""An editor for tests: pytest-lsp's client, talking to a real `typedtensor lsp`."""

import asyncio
import re
import sys
import time
from contextlib import suppress
from itertools import count

import psutil
import pytest_lsp
from lsprotocol import types

PATIENCE = 60
SERVER = [sys.executable, "-m", "typedtensor", "lsp"]
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(10**6, 0))


def units(text):
    """Its length as the protocol counts."""
    return len(text.encode("utf-16-le")) // 2


def lines_of(text):
    return re.split(r"\r\n|\r|\n", text)


def position_after(text):
    lines = lines_of(text)
    return types.Position(len(lines) - 1, units(lines[-1]))


def offset(text, position):
    starts = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", text))]
    line = text[starts[position.line] :].encode("utf-16-le")[: 2 * position.character]
    return starts[position.line] + len(line.decode("utf-16-le"))


def has_ended(process):
    """It waits. An orphan stays a zombie where nothing collects it, as in some containers."""
    deadline = time.monotonic() + PATIENCE
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True


def _client():
    client = pytest_lsp.make_test_lsp_client()
    client.refreshes = []
    client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: None)
    client.feature(types.WORKSPACE_INLAY_HINT_REFRESH)(lambda params: client.refreshes.append(1))
    return client


class Editor:
    """Files are named by their paths in `folder`, and a notebook's cells as `NAME.ipynb#KEY`."""

    def __init__(self, folder):
        self.folder, self.texts = folder, {}
        self._loop, self._versions = asyncio.Runner(), count(1)
        self.client = self._wait(pytest_lsp.ClientServerConfig(SERVER, _client).start())
        abilities = pytest_lsp.client_capabilities("neovim@v0.11.0")
        abilities.general.position_encodings = [types.PositionEncodingKind.Utf16]
        given = types.InitializeParams(abilities, root_uri=folder.as_uri())
        self._wait(self.client.initialize_session(given))
        self.server = psutil.Process(self.client._server.pid)

    def _wait(self, work):
        async def patiently():
            return await asyncio.wait_for(work, PATIENCE)

        return self._loop.run(patiently())

    def _request(self, method, params):
        async def ask():
            return await self.client.protocol.send_request_async(method, params)

        return self._wait(ask())

    def _notify(self, method, params):
        async def tell():
            self.client.protocol.notify(method, params)

        self._wait(tell())

    def quit(self, *, kill=False):
        if kill:
            self.server.kill()
        else:
            self._wait(self.client.shutdown_session())
        self._wait(self.client.stop())
        # The engine shares the server's stderr, and may outlive it by a moment. A pipe that is
        # open when the loop closes is a warning in whichever test is running when it is collected.
        self._wait(self.client._server.communicate())
        self._loop.close()

    def uri(self, name):
        file, mark, key = name.partition("#")
        uri = (self.folder / file).as_uri()
        return f"{uri.replace('file', 'vscode-notebook-cell', 1)}#{key}" if mark else uri

    def _which(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def _item(self, name, text):
        self.texts[name] = text
        return types.TextDocumentItem(self.uri(name), "python", next(self._versions), text)

    # What a user does

    def save(self, name, text):
        """Write the file, or delete it if the text is `None`."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_bytes(text.encode())
        kind = types.FileChangeType.Deleted if text is None else types.FileChangeType.Changed
        params = types.DidChangeWatchedFilesParams([types.FileEvent(self.uri(name), kind)])
        self._notify(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, params)

    def open(self, name, text):
        params = types.DidOpenTextDocumentParams(self._item(name, text))
        self._notify(types.TEXT_DOCUMENT_DID_OPEN, params)

    def open_notebook(self, name, *sources):
        items = [self._item(f"{name}#{at}", text) for at, text in enumerate(sources)]
        cells = [types.NotebookCell(types.NotebookCellKind.Code, item.uri) for item in items]
        notebook = types.NotebookDocument(self.uri(name), "jupyter-notebook", 0, cells)
        params = types.DidOpenNotebookDocumentParams(notebook, items)
        self._notify(types.NOTEBOOK_DOCUMENT_DID_OPEN, params)

    def _change_notebook(self, cell, **change):
        uri = self.uri(cell.partition("#")[0])
        which = types.VersionedNotebookDocumentIdentifier(next(self._versions), uri)
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**change))
        params = types.DidChangeNotebookDocumentParams(which, event)
        self._notify(types.NOTEBOOK_DOCUMENT_DID_CHANGE, params)

    def insert_cell(self, name, at, text):
        item = self._item(name, text)
        cell = types.NotebookCell(types.NotebookCellKind.Code, item.uri)
        array = types.NotebookCellArrayChange(at, 0, [cell])
        self._change_notebook(
            name, structure=types.NotebookDocumentCellChangeStructure(array, did_open=[item])
        )

    def delete_cell(self, name, at):
        del self.texts[name]
        array, closed = types.NotebookCellArrayChange(at, 1), [self._which(name)]
        self._change_notebook(
            name, structure=types.NotebookDocumentCellChangeStructure(array, did_close=closed)
        )

    def close(self, name):
        if name.endswith(".ipynb"):
            cells = [x for x in self.texts if x.startswith(f"{name}#")]
            which = types.NotebookDocumentIdentifier(self.uri(name))
            params = types.DidCloseNotebookDocumentParams(which, [*map(self._which, cells)])
            self._notify(types.NOTEBOOK_DOCUMENT_DID_CLOSE, params)
            self.texts = {x: text for x, text in self.texts.items() if x not in cells}
        else:
            del self.texts[name]
            params = types.DidCloseTextDocumentParams(self._which(name))
            self._notify(types.TEXT_DOCUMENT_DID_CLOSE, params)

    def close_all(self):
        for name in {name.partition("#")[0] for name in self.texts}:
            self.close(name)

    def splice(self, name, start, end, new):
        """Only the change is sent, as editors do."""
        text = self.texts[name]
        self.texts[name] = text[:start] + new + text[end:]
        span = types.Range(position_after(text[:start]), position_after(text[:end]))
        changes = [types.TextDocumentContentChangePartial(span, new)]
        which = types.VersionedTextDocumentIdentifier(next(self._versions), self.uri(name))
        if "#" in name:
            content = types.NotebookDocumentCellContentChanges(which, changes)
            self._change_notebook(name, text_content=[content])
        else:
            params = types.DidChangeTextDocumentParams(which, changes)
            self._notify(types.TEXT_DOCUMENT_DID_CHANGE, params)

    def replace(self, name, old, new):
        start = self.texts[name].index(old)
        self.splice(name, start, start + len(old), new)

    def apply(self, fix):
        names = {self.uri(name): name for name in self.texts}
        for uri, edits in fix.edit.changes.items():
            for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
                ends = edit.range.start, edit.range.end
                start, end = (offset(self.texts[names[uri]], x) for x in ends)
                self.splice(names[uri], start, end, edit.new_text)

    # What a user sees

    def settle(self):
        """Files and requests take turns at the engine, so each answer means one more file done."""
        first = next(iter(self.texts), "none.py")
        params = types.HoverParams(self._which(first), types.Position(0, 0))
        for _ in range(len(self.texts) + len(self.client.diagnostics) + 4):
            self._request(types.TEXT_DOCUMENT_HOVER, params)

    def errors(self, name):
        self.settle()
        return list(self.client.diagnostics.get(self.uri(name), ()))

    def marked(self, name):
        """The text under each error's underline."""
        text = self.texts[name]
        spans = [error.range for error in self.errors(name)]
        return [text[offset(text, span.start) : offset(text, span.end)] for span in spans]

    def hinted(self, name):
        """The lines that have hints, as the editor draws them."""
        text, params = self.texts[name], types.InlayHintParams(self._which(name), EVERYWHERE)
        for hint in reversed(self._request(types.TEXT_DOCUMENT_INLAY_HINT, params)):
            at = offset(text, hint.position)
            text = f"{text[:at]} «{hint.label}»{text[at:]}"
        return [line.strip() for line in lines_of(text) if "«" in line]

    def hover(self, name, before):
        """Over the character that follows this text."""
        text = self.texts[name]
        position = position_after(text[: text.index(before) + len(before)])
        params = types.HoverParams(self._which(name), position)
        found = self._request(types.TEXT_DOCUMENT_HOVER, params)
        return found and found.contents

    def fixes(self, name):
        errors = self.errors(name)
        context = types.CodeActionContext(errors[:1])
        params = types.CodeActionParams(self._which(name), errors[0].range, context)
        return list(self._request(types.TEXT_DOCUMENT_CODE_ACTION, params))

    def notices(self):
        """Those that have come since the last call."""
        self.settle()
        said, self.client.messages = self.client.messages, []
        return [notice.message for notice in said]
