"""`typedtensor check` and `assert_rejected`."""

import pytest

from typedtensor._cli import check as command
from typedtensor.testing._typecheck import assert_rejected

SOURCE = """\
import typedtensor as tt
from typedtensor import nn

width = int(input())
net = nn.Sequential(nn.Linear(8, 4), nn.ReLU())
x = tt.randn(5, 8).trace()
x = net(x)
best, where = x.max(axis=1), x.argmax(axis=1)
head = nn.Linear(4, width)
scores = head(x).relu()
kept = x.reshape(*eval("5, 4"))
twice = kept * 2
meant = x.reshape(*eval("5, 4"))  # type: ignore[unknown-size]
x[best > 0] + tt.ones(width)
declared: tt.Tensor1D[int] = tt.ones(width); tt.ones(width).sum()
"""


@pytest.fixture
def check(mypy):
    (mypy.folder / "mypy.ini").write_text("[mypy]\nignore_errors = True\n")  # It is not read.
    del mypy.environment["MYPY_CACHE_DIR"]

    def run(source, *options):
        done = mypy.command("typedtensor", "check", *options, *mypy.write({"net": source}))
        return done.returncode, (done.stdout + done.stderr).splitlines()

    return run


def test_it_needs_no_configuration(check):
    assert check(SOURCE) == (0, ["Success: no issues found in 1 source file"])
    status, lines = check(SOURCE + "def untyped():\n    net(tt.ones(2, 7))\n")
    assert status == 1
    assert lines[0] == (
        "net.py:17: error: layer 0 of Sequential, Linear(8, 4), needs last axis 8 "
        "but gets [2, 7]  [shape]"
    )


UNTYPED = """\
import typedtensor as tt
from typedtensor import nn

CONFIG = {"width": 4, "name": "small"}
class Net(nn.Module):
    def __init__(self, rank: int | str = "auto", gated=True):
        self.rank = 2 if rank == "auto" else rank
        self.gate = nn.Linear(CONFIG["width"], self.rank + 2) if gated else None
        self.caches = [{} for _ in range(2)]
    def forward(self, x):
        return self.gate(x)
Net()(tt.ones(2, 4))
"""


def test_code_without_annotations_gets_only_real_errors(check):
    assert check(UNTYPED) == (0, ["Success: no issues found in 1 source file"])
    wrong = "tt.ones(2).sum(dim=0)\ntt.ones(2) + 'a'\nNet()(tt.ones(2, 5))\nNet().gaet\n"
    _, lines = check(UNTYPED + wrong)
    assert sorted(x.split(":")[1] for x in lines if ": error: " in x) == ["13", "14", "15", "16"]


def test_a_class_of_the_user_s_may_be_given_attributes(check):
    given = "net = Net()\nnet.step = 0\nprint(net.step + 1)\nnn.ReLU().step = 0\n"
    _, lines = check(UNTYPED + given)
    assert [x.split(":")[1] for x in lines if ": error: " in x] == ["16"]


def test_strict_shapes_reports_where_each_size_is_lost(check):
    status, lines = check(SOURCE, "--strict-shapes")
    assert status == 1
    assert [line.partition(";")[0] for line in lines] == [
        "net.py:11: error: a size becomes unknown: `reshape` gives [...]",
        "net.py:14: error: this needs 4 = width, and no call decides that",
        "Found 2 errors in 1 file (checked 1 source file)",
    ]


def test_show_shapes_lists_the_source_without_running_it(check):
    for _ in range(2):  # The second time the file is in the cache.
        status, lines = check(SOURCE, "--show-shapes")
        assert status == 0
        assert [" ".join(line.split()) for line in lines[3:10]] == [
            "width = int(input())",
            "net = nn.Sequential(nn.Linear(8, 4), nn.ReLU())",
            "x = tt.randn(5, 8).trace() # [5, 8] OwnsTape",
            "x = net(x) # [5, 4] OwnsTape",
            "best, where = x.max(axis=1), x.argmax(axis=1) "
            "# best: [5] OwnsTape; where: [5] i64 OwnsTape",
            "head = nn.Linear(4, width) # Linear[4, width]",
            "scores = head(x).relu() # [5, width] OwnsTape",
        ]


@pytest.mark.parametrize(
    ("source", "option", "words"),
    [("x = (", "--pretty", "net.py:1"), ("", "--nonsense", "unrecognized"), ("", "no.py", "no.py")],
)
def test_what_cannot_be_checked_ends_with_status_2(check, source, option, words):
    status, lines = check(source, "--show-shapes", option)
    assert status == 2
    assert any(words in line for line in lines)


def test_without_mypy_it_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    assert command.check(["net.py"]) == 2
    assert "pip install mypy" in capsys.readouterr().err


def test_assert_rejected():
    pytest.importorskip("mypy")
    wrong = """
        import typedtensor as tt
        tt.ones(2) + tt.ones(3)
    """
    assert assert_rejected(wrong, match="2 is not 3").startswith("cannot add [2] with [3]")
    with pytest.raises(AssertionError, match=r"only \[dtype\] errors(.|\n)*line 3: error"):
        assert_rejected(wrong, code="dtype")
    with pytest.raises(AssertionError, match="matches 'matmul'"):
        assert_rejected(wrong, match="matmul")
    with pytest.raises(AssertionError, match="accepts"):
        assert_rejected(wrong.replace("3", "2"))


def test_other_libraries_are_read_only_when_asked(check, mypy):
    installed = mypy.folder / "site-packages"
    for name in ("heavy", "hidden"):
        (installed / name).mkdir(parents=True)
        (installed / name / "__init__.pyi").write_text("size: int\n")
        (installed / name / "py.typed").touch()
    mypy.environment["PYTHONPATH"] = str(installed)
    mypy.write({"hidden": "size = 'own'\n"})
    source = "import heavy, hidden, numpy\nreveal_type((heavy.size, hidden.size, numpy.pi))\n"

    def revealed(*options):
        status, lines = check(source, *options)
        assert status == 0
        return lines[0].replace("builtins.", "").split('"')[1]

    assert revealed() == "tuple[Any, str, float]"
    assert revealed("--follow-libraries") == "tuple[int, str, float]"
