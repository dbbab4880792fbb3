"""What the plugin assumes of mypy's internals. After an upgrade of mypy, these say what moved."""

import ast
import re
from io import StringIO
from pathlib import Path

import pytest

pytest.importorskip("mypy")

from mypy import build, errorcodes, nodes
from mypy.plugin import Plugin
from mypy.types import Instance, get_proper_type

from typedtensor.mypy import _compat
from typedtensor.mypy._compat import Analyser, Checker

PACKAGE = Path(_compat.__file__).parents[1]
PUBLIC = {"mypy", "api", "errorcodes", "nodes", "options", "plugin", "types", "version"}
SOURCE = """\
from typing import Generator, Generic, TypeVar
T = TypeVar("T")
class Box(Generic[T]):
    item: T
    def get(self, at: int, other: int = 0) -> T: ...
class Crate(Box[int]): ...
class Marked: ...
Alias = list[Marked]
def probe(*given: object) -> int: return 0
class Sum:
    def __add__(self, other: int) -> "Sum": return self
def outer(crate: Crate, held: Marked, pair: tuple[int, int]) -> Generator[str, None, bytes]:
    def inner() -> float:
        number: int = probe("nested", [crate.get(other=1, at=2), crate.missing], pair, 3)
        return number
    probe("generator")
    (lambda: probe("lambda"))()
    size = 1
    probe("widen", size)
    reveal_type(size)
    reveal_type(Sum() + 1)
    dropped: str = 1
    changed: str = 2
    yield ""
    return b""
def untyped():
    probe("untyped")
probe("fault")  # type: ignore
"""


def test_no_other_module_imports_internals():
    for path in set(PACKAGE.rglob("*.py")) - {Path(_compat.__file__)}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [x.name for x in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [f"{node.module}.{x.name}" for x in node.names]
            used = {name.split(".")[1] for name in names if name.startswith("mypy.")}
            assert used <= PUBLIC, path


def test_each_name_is_tested_here():
    tests = Path(__file__).read_text(encoding="utf-8")
    members = [*vars(Checker), *vars(Analyser), *vars(_compat.ErrorLog)]
    names = [name for name in (*_compat.__all__, *members) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"\b{name}\b", tests)] == []


class Probe(Plugin):
    """Notes what `_compat` answers at each `probe("name", ...)` in `SOURCE`."""

    def __init__(self, options):
        super().__init__(options)
        self.seen, self.annotations, self.is_watching = {}, [], False

    def get_type_analyze_hook(self, fullname):
        return self.annotation if fullname == "probed.Marked" else None

    def annotation(self, ctx):
        analyser = Analyser(ctx)
        result = analyser.without_plugin(self.lookup_fully_qualified("probed.Marked").node)
        has_log = isinstance(analyser.log, _compat.ErrorLog)
        self.annotations.append((analyser.module, analyser.is_in_alias, has_log, str(result)))
        return result

    def get_method_signature_hook(self, fullname):
        return self.operator if fullname == "probed.Sum.__add__" else None

    def operator(self, ctx):
        Checker(ctx.api).fail("no sum", ctx.context, errorcodes.OPERATOR, in_operator=True)
        return ctx.default_signature

    def get_function_signature_hook(self, fullname):
        return self.call if fullname == "probed.probe" else None

    def call(self, ctx):
        checker, (name, *given) = Checker(ctx.api), ctx.args[0]
        if not self.is_watching:
            self.is_watching = True
            checker.log.watch(self.drops)
        seen = self.seen.setdefault(name.value, {})
        if not seen:
            seen.update(self.position(checker), knowledge=checker.knowledge)
            seen["at work"] = checker.wraps(Checker.at_work())
            seen.update(getattr(self, name.value, lambda *_: {})(checker, *given))
        return ctx.default_signature

    def drops(self, file, info: _compat.ErrorInfo):
        if info.line == 23:
            info.message = "reworded"
        return info.line == 22

    def position(self, checker):
        return {
            "module": checker.modules[checker.tree.fullname].name,
            "functions": [x and x.name for x in (checker.function, checker.outermost_function)],
            "state": (checker.is_checking, checker.is_trying),
            "expected": str(checker.expected),
            "result": str(checker.expected_result),
        }

    def nested(self, checker, display, pair, number):
        call = display.items[0]
        seen = {"before": checker.type_of(call)}
        with checker.types_within(display, None):
            seen["within"] = str(checker.type_of(call))
            seen["crate"] = checker.type_of(call.callee.expr)
            signature = checker.type_of(call.callee)
        seen["after"] = checker.type_of(call)
        seen["filled"] = _compat.actuals_by_formal(call, signature)
        seen["parts"] = [type(x).__name__ for x in _compat.get_subexpressions(call)]
        seen["pair"], seen["number"] = checker.infer(pair), checker.infer(number)
        seen["quoted"] = checker.quoted(checker.infer(call))
        checker.reuse(call, seen["crate"])
        seen["reused"] = (call, seen["crate"]) in checker._checker.expr_checker.expr_cache
        return seen

    def generator(self, checker):
        return {"yield": str(checker.expected_yield)}

    def widen(self, checker, size):
        anything = Instance(self.lookup_fully_qualified("builtins.object").node, [])
        text = Instance(self.lookup_fully_qualified("builtins.str").node, [])
        checker.widen(size, size.node, anything, text)
        return {"is changed": checker.knowledge != self.seen["widen"]["knowledge"]}

    def fault(self, checker):
        lines = [info.line for info in checker.log.recorded(checker.tree.path)]
        checker.log.fail_the_run("at fault", 28, is_daemon=True)
        return {"recorded": lines}


@pytest.fixture(scope="module")
def command(tmp_path_factory, mypy_cache):
    path = tmp_path_factory.mktemp("compat") / "probed.py"
    path.write_text(SOURCE)
    cache = f"--cache-dir={mypy_cache}-compat"
    return [str(path), cache, "--config-file=", "--disable-error-code=empty-body"]


@pytest.fixture(scope="module")
def probed(command):
    sources, options = _compat.parse_command(command, StringIO(), StringIO())
    probe = Probe(options)
    result = build.build(sources, options, extra_plugins=[probe])
    probe.said = [line.partition(".py:")[2].replace("builtins.", "") for line in result.errors]
    return probe


def plain(value):
    return str(value).replace("builtins.", "")


def test_where_the_checker_is(probed):
    nested, in_lambda = probed.seen["nested"], probed.seen["lambda"]
    assert (nested["module"], nested["functions"]) == ("probed", ["inner", "outer"])
    assert nested["at work"]
    assert (nested["state"], in_lambda["state"]) == ((True, False), (True, True))
    assert not probed.seen.get("untyped", {"state": [False]})["state"][0]


def test_what_the_checker_expects(probed):
    nested, generator = probed.seen["nested"], probed.seen["generator"]
    found = nested["expected"], nested["result"], generator["result"], generator["yield"]
    assert list(map(plain, found)) == ["int", "float", "bytes", "str"]


def test_types_of_expressions(probed):
    seen = probed.seen["nested"]
    assert (seen["before"], plain(seen["within"]), seen["after"]) == (None, "int", None)
    assert (seen["quoted"], seen["reused"], seen["filled"]) == ('"int"', True, [[1], [0]])
    assert seen["parts"][0] == "CallExpr"
    assert sorted(seen["parts"][1:]) == ["IntExpr", "IntExpr", "MemberExpr", "NameExpr"]


def test_widening(probed):
    assert probed.seen["widen"]["is changed"]
    assert '20: note: Revealed type is "str"' in probed.said


def test_errors(probed):
    errors = [line for line in probed.said if ": error: " in line]
    assert errors[0].startswith("14: error: ")  # Once, though the plugin looked at it first.
    assert errors[1:] == [
        "21: error: no sum  [operator]",
        "23: error: reworded  [assignment]",
        "28: error: at fault",
    ]
    assert '21: note: Revealed type is "probed.Sum"' in probed.said
    assert isinstance(probed.seen["fault"]["recorded"], list)


def test_annotations(probed):
    assert {("probed", x, True, "probed.Marked") for x in (True, False)} == set(probed.annotations)


def test_operations_on_types(probed):
    seen = probed.seen["nested"]
    crate, box = seen["crate"], seen["crate"].type.mro[1]
    generic, boxed = _compat.fill_typevars(box), _compat.map_instance_to_supertype(crate, box)
    (variable,) = generic.args
    found = [
        boxed,
        _compat.erase_typevars(generic),
        _compat.expand_type(generic, {variable.id: crate}),
        _compat.expand_type_by_instance(variable, boxed),
        _compat.find_member("item", crate, crate),
        _compat.tuple_fallback(get_proper_type(seen["pair"])),
        _compat.remove_instance_last_known_values(seen["number"]),
        _compat.bind_self(box.get_method("get").type, crate).arg_names,
    ]
    assert [plain(x).replace("probed.", "") for x in found] == [
        *["Box[int]", "Box[Any]", "Box[Crate]", "int", "int", "tuple[int, ...]", "int"],
        "['at', 'other']",
    ]
    assert _compat.is_subtype(crate, boxed)
    assert not _compat.is_subtype(boxed, crate)
    assert not _compat.has_placeholder(boxed)


def test_a_build_keeps_trees_and_types(command):
    sources, options = _compat.parse_command(command, StringIO(), StringIO())
    assert str(Path(command[0]).parent) in _compat.search_folders(sources, options)
    source = _compat.BuildSource("one.py", "one", "x: str = 1 + 2")
    built: _compat.Built = _compat.build([source], options, StringIO(), StringIO())
    (statement,) = built.trees["one"].defs
    assert isinstance(statement, nodes.AssignmentStmt)
    assert plain(built.types[statement.rvalue]) == "int"
    assert built.shown_path("./one.py") == "one.py"
    last_line = "Found 1 error in 1 file (checked 1 source file)"
    assert _compat.summary(built.messages, 1, StringIO()) == (last_line, 1)
    with pytest.raises(_compat.CompileError):
        _compat.build([_compat.BuildSource("two.py", "two", "(")], options, StringIO(), StringIO())
