"""What the plugin assumes of mypy's internals. After an upgrade of mypy, these say what moved."""

import ast
from io import StringIO
from pathlib import Path

import pytest

pytest.importorskip("mypy")

from mypy import build, errorcodes, nodes
from mypy.options import Options
from mypy.plugin import Plugin

from typedtensor.mypy import _compat
from typedtensor.mypy._compat import Analyser, BuildSource, Checker

PACKAGE = Path(_compat.__file__).parents[1]
PUBLIC = {"mypy", "api", "errorcodes", "nodes", "options", "plugin", "types", "version"}
SOURCE = """\
def probe(at: int, other: int = 0) -> int: return 0
def outer() -> float:
    number: int = probe(other=1, at=[2][0])
    dropped: str = 1
    changed: str = 2
    ignored = probe(3)  # type: ignore[misc]
    return number
"""


def test_no_other_module_imports_internals():
    for path in set(PACKAGE.rglob("*.py")) - {Path(_compat.__file__)}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [f"{node.module}.{x.name}" for x in node.names]
            used = {name.split(".")[1] for name in names if name.startswith("mypy.")}
            assert used <= PUBLIC, path


class Probe(Plugin):
    """It uses each name of `_compat`, and keeps what it is told."""

    def __init__(self, options):
        super().__init__(options)
        self.told = {"modules": []}

    def get_type_analyze_hook(self, fullname):
        found = self.lookup_fully_qualified(fullname) if fullname == "builtins.str" else None
        return found and (lambda ctx: self.annotation(found.node, Analyser(ctx)))

    def annotation(self, info, analyser):
        if analyser.log is not None and not analyser.is_marked:
            analyser.mark("")
            self.told["modules"].append(analyser.tree.fullname)
            if analyser.tree.fullname == "__main__":
                self.told["text"] = _compat.text_given("__main__")
                first, _, second, third, _ = ast.parse(SOURCE).body[1].body
                analyser.log.report(second, "ours", errorcodes.MISC, [(first, "a note")])
                analyser.log.report(third, "ignored", errorcodes.MISC, [(first, "with its note")])
                analyser.log.watch(self.drops)
        result = analyser.without_plugin(info)
        assert analyser.is_ready(result)
        return result

    def drops(self, file, info):
        if info.code == errorcodes.ASSIGNMENT:
            self.told["at work"] = Checker(Checker.at_work()).tree.fullname
            info.message = "changed"
        return info.code == errorcodes.ASSIGNMENT and info.line == 4

    def get_function_signature_hook(self, fullname):
        return self.call if fullname == "__main__.probe" else None

    def call(self, ctx):
        checker, call = Checker(ctx.api), ctx.context
        if call.line == 3:
            index = call.args[1]
            with checker.types_within(index):
                self.told["part"] = checker.quoted(checker.type_of(index.base))
            self.told["result"] = checker.quoted(checker.expected_result)
            self.told["actuals"] = _compat.actuals_by_formal(call, ctx.default_signature)
            self.told["parts"] = [type(x) for x in _compat.get_subexpressions(index)]
            self.told["has builtins"] = "builtins" in checker.modules
        return ctx.default_signature


@pytest.fixture(scope="module")
def probed():
    options = Options()
    options.incremental = False
    probe = Probe(options)
    result = build.build([BuildSource(None, "__main__", SOURCE)], options, extra_plugins=[probe])
    return probe.told, [message.removeprefix("<string>:") for message in result.errors]


def test_each_module_is_met_once_though_it_has_no_annotation_of_that_class(probed):
    told, _ = probed
    assert told["modules"].count("__main__") == 1
    assert told["text"] == SOURCE


def test_a_note_follows_its_error_and_is_ignored_with_it(probed):
    assert probed[1] == [
        "5: error: ours  [misc]",
        "3: note: a note",
        "5: error: changed  [assignment]",
    ]


def test_what_the_checker_tells(probed):
    told, _ = probed
    assert (told["at work"], told["has builtins"]) == ("__main__", True)
    assert (told["part"], told["result"]) == ('"list[int]"', '"float"')
    assert told["actuals"] == [[1], [0]]
    assert told["parts"][:2] == [nodes.IndexExpr, nodes.ListExpr]


def test_the_command_line(tmp_path):
    (file := tmp_path / "net.py").touch()
    sources, options = _compat.parse_command([str(file)], StringIO(), StringIO())
    assert str(tmp_path) in _compat.search_folders(sources, options)
    summary = "Found 1 error in 1 file (checked 2 source files)"
    assert _compat.summary(["net.py:1: error: wrong"], 2, StringIO()) == (summary, 1)


def test_what_git_ignores(tmp_path):
    (tmp_path / ".gitignore").write_text("old.ipynb\n")
    assert _compat.is_ignored_by_git(str(tmp_path / "old.ipynb"))
    assert not _compat.is_ignored_by_git(str(tmp_path / "new.ipynb"))
