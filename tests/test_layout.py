"""The package has no import cycle and no crowded folder. `lint-imports` checks its layers."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import typedtensor

PACKAGE = Path(typedtensor.__file__).parent
FAMILIES = {"nn", "_ops", "_shapes"}  # a file to a family of layers, ops or rules


def imported(node, package):
    """What a module may import when it runs, at once or inside a function."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), package)
        yield from ((f"{source}.{alias.name}", source) for alias in node.names)
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from imported(child, package)


def need_no_cycle(root):
    files = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): path
        for path in root.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    graph = {}
    for name, path in files.items():
        pairs = imported(ast.parse(path.read_bytes()), name.rpartition(".")[0])
        found = {member if member in modules else source for member, source in pairs}
        graph[name.removesuffix(".__init__")] = found & modules
    TopologicalSorter(graph).prepare()


def test_there_is_no_import_cycle():
    need_no_cycle(PACKAGE)


def test_a_cycle_is_found_even_inside_a_function(tmp_path):
    (root := tmp_path / "sample").mkdir()
    (root / "a.py").write_text("from . import b")
    (root / "b.py").write_text("if TYPE_CHECKING:\n    from .a import x")
    need_no_cycle(root)
    (root / "b.py").write_text("def f():\n    from .a import x")
    with pytest.raises(CycleError):
        need_no_cycle(root)


def test_no_folder_is_crowded():
    folders = {path.parent for path in PACKAGE.rglob("*.py")} - {PACKAGE / x for x in FAMILIES}
    assert not [folder for folder in folders if len(list(folder.glob("*.py"))) > 22]
