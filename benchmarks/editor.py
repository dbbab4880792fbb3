"""What an edit and a notebook cell cost, in the CPU time of the server and its engine together.

python benchmarks/editor.py [EDITS]

The models are those of benchmarks/mutation, each with the script that runs it, and the large file
is several of them, joined. An edit adds or removes lines in the first `forward`, and changes a
size there and in a mistake at the end, so no text comes twice. The edit ends when its errors and
hints have come. The benchmark fails if a figure misses its target.
"""

import asyncio
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from IPython.core.interactiveshell import InteractiveShell
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from traitlets.config import Config

MODELS = sorted(Path(__file__).with_name("mutation").glob("models/[a-z]*.py"))
TYPEDTENSOR = [sys.executable, "-m", "typedtensor"]
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(10**6, 0))
EDITED = "\n\ndef edited():\n    return nn.Linear(8, {size})(tt.zeros(4, 8)) @ tt.zeros(1, 2)\n"
ADDED = "        noise = tt.rand({size}).sum().item()\n"
CELL = """\
for step in range(1000):
    logits = model(ids.trace())
    loss = nn.cross_entropy(logits[:, :-1], ids[:, 1:])
    opt.step(loss.backward())
right = model(ids).argmax(axis=-1) == tt.zeros({size}, 2, dtype=tt.i64)
"""
EARLIER_CELL = """\
import typedtensor as tt
from typedtensor import nn, optim

class Block(nn.Module):
    def __init__(self, dim, heads):
        self.heads, self.norm = heads, nn.LayerNorm(dim)
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim)
        )

    def forward(self, x):
        b, t, dim = x.shape
        q, k, v = self.qkv(self.norm(x)).reshape(b, t, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        x = x + self.out(((q @ k.mT).softmax() @ v).swapaxes(1, 2).reshape(b, t, dim))
        return x + self.mlp(x)

blocks = [Block(64, 4) for _ in range(12)]
model = nn.Sequential(nn.Embedding(100, 64), *blocks, nn.Linear(64, 100))
opt, ids = optim.AdamW(model, lr=1e-3), tt.randint(8, 32, high=100)
"""


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu(process: psutil.Process) -> float:
    """With that of its children, running or ended."""
    return sum(sum(x.cpu_times()[:4]) for x in family(process))


def megabytes(process: psutil.Process) -> float:
    return sum(x.memory_info().rss for x in family(process)) / 1e6


def joined(lines: int) -> str:
    """At least so many lines of the models."""
    text, paths = "", cycle(MODELS)
    while text.count("\n") < lines:
        text += re.sub(r"from __future__.*", "", next(paths).read_text("utf-8"))
    return text


def edited(text: str, size: int) -> str:
    added = ADDED.format(size=size) * (size % 8)
    text, count = re.subn(r"    def forward\(.*:\n", lambda x: x[0] + added, text, count=1)
    assert count
    return text + EDITED.format(size=size)


class Editor:
    def __init__(self, path: Path, text: str) -> None:
        self.uri, self.text, self.version = path.as_uri(), text, 1
        self.client = LanguageClient("benchmark", "1")
        self.errors: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def received(params: types.PublishDiagnosticsParams) -> None:
            self.errors.put_nowait(params)

    async def start(self) -> float:
        """The time until the first hints."""
        before = set(psutil.Process().children())
        await self.client.start_io(*TYPEDTENSOR, "lsp")
        [self.server] = set(psutil.Process().children()) - before
        await self.client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
        item = types.TextDocumentItem(self.uri, "python", 1, edited(self.text, 1))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await self._answers()
        return cpu(self.server)

    async def edit(self, count: int) -> float:
        """The mean time of one."""
        before = cpu(self.server)
        for _ in range(count):
            self.version += 1
            which = types.VersionedTextDocumentIdentifier(self.version, self.uri)
            text = edited(self.text, self.version)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(which, [change]))
            assert f"[4, {self.version}]" in await self._answers()
        return (cpu(self.server) - before) / count

    async def _answers(self) -> str:
        asked = types.InlayHintParams(types.TextDocumentIdentifier(self.uri), EVERYWHERE)
        assert await self.client.text_document_inlay_hint_async(asked)
        while (errors := await self.errors.get()).version != self.version:
            pass
        return "\n".join(error.message for error in errors.diagnostics)

    async def quit(self) -> None:
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()


def warm_check(path: Path, text: str) -> float:
    times = []
    for size in range(2, 6):
        path.write_text(edited(text, size), "utf-8")
        before = cpu(psutil.Process())
        done = subprocess.run([*TYPEDTENSOR, "check", path], capture_output=True, text=True)
        times.append(cpu(psutil.Process()) - before)
        assert f"[4, {size}]" in done.stdout, done
    return statistics.median(times[1:])


def cell(count: int) -> float:
    """A training loop on a live transformer of 12 blocks, refused for its last line."""
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.showtraceback = lambda *_, **__: None
    shell.run_cell(EARLIER_CELL).raise_error()
    shell.run_cell("%load_ext typedtensor")
    for size in range(-1, count):
        if size == 0:
            before = time.process_time() + sum(map(cpu, psutil.Process().children()))
        assert f"[{size + 9}, 2]" in str(
            shell.run_cell(CELL.format(size=size + 9)).error_before_exec
        )
    return (time.process_time() + sum(map(cpu, psutil.Process().children())) - before) / count


async def serving(folder: Path, edits: int) -> list[tuple[str, float, str, float]]:
    path, texts = folder / "model.py", [x.read_text("utf-8") for x in MODELS]
    editor = Editor(path, texts[0])
    first = await editor.start()
    await editor.quit()

    editor, times = Editor(path, texts[0]), []
    start = await editor.start()
    for text in texts:
        editor.text = text
        await editor.edit(1)
        times.append(await editor.edit(3))
    lines = [text.count("\n") for text in texts]
    mean, middle = 200 * sum(times) / sum(lines), times.index(statistics.median_low(times))

    editor.text = texts[middle]
    await editor.edit(edits // 10)
    early = megabytes(editor.server)
    await editor.edit(edits - edits // 10)
    late = megabytes(editor.server)

    editor.text = large = joined(2000)
    await editor.edit(1)
    large_edit, most = await editor.edit(2), megabytes(editor.server)
    await editor.quit()
    check, edit = warm_check(path, texts[middle]), times[middle]
    return [
        ("first start, with no bytecode", first, "s", 8),
        ("start", start, "s", 1.5),
        (f"an edit, for each 200 lines of {len(texts)} models", 1e3 * mean, "ms", 100),
        (f"  to the median model, of {lines[middle]} lines", 1e3 * edit, "ms", 100),
        (f"  as a part of a warm `check`, of {check:.2f} s", 100 * edit / check, "%", 10),
        ("  to the slowest model", 1e3 * max(times), "ms", 100),
        (f"an edit to {len(large.splitlines()):,} lines", large_edit, "s", 1.5),
        ("memory, with that file", most, "MB", 300),
        (f"growth from edit {edits // 10} to {edits:,}, at {late:.0f} MB", late - early, "MB", 5),
    ]


def figures(edits: int) -> Iterator[tuple[str, float, str, float]]:
    with TemporaryDirectory() as folder:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"TYPEDTENSOR_CACHE": folder, "IPYTHONDIR": folder}
        os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(folder, "bytecode")
        yield from asyncio.run(serving(Path(folder), edits))
        yield "a notebook cell", 1e3 * cell(30), "ms", 50


def main() -> int:
    missed = False
    for name, value, unit, target in figures(int(sys.argv[1]) if sys.argv[1:] else 1000):
        print(f"{name:48} {value:7.2f} {unit:2}  target {target:g}{'  MISSED' * (value > target)}")
        missed |= value > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
