"""`%load_ext typedtensor`: a cell that must fail is refused, and every other cell runs."""

import sys

import psutil
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import typedtensor as tt
from typedtensor._editor.ipython import extension

LIVE = """\
import argparse, collections, contextlib, dataclasses, functools, os, random, threading, typing
import numpy as np
import typedtensor as tt
from typedtensor import Tensor2D, nn, optim
from typedtensor.sizes import B, D

width = int(os.environ.get("NO_SUCH_VARIABLE", "3"))
x, labels = tt.zeros(4, width), tt.zeros(4, dtype=tt.i64)
rows = np.zeros((4, width), np.float32)
head = nn.Linear(5, 2)
chain = nn.Sequential(nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, 2))
conv = nn.Conv2d(3, 8, 3, stride=2)
strided, widened, hooked = nn.Conv2d(3, 8, 3, stride=2), nn.Linear(5, 2), nn.Linear(3, 2)
strided.stride = (1, 1)
widened.weight, widened.bias = nn.parameter(tt.zeros(3, 5)), None
hooked.register_forward_hook(lambda layer, inputs, result: result.sum())
batch = {"x": x, "rest": [labels, (x,)]}

@dataclasses.dataclass(frozen=True)
class Config:
    dim: int
    depth: int = 2

class Net(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.blocks = [nn.Linear(cfg.dim, cfg.dim) for _ in range(cfg.depth)]
        self.head = nn.Linear(cfg.dim, 2)

    @property
    def width(self):
        return self.head.in_features

    def forward(self, x):
        for block in self.blocks:
            x = block(x).relu()
        return self.head(x)

class Wider(Net):
    def forward(self, x):
        return tt.concat([super().forward(x), x], axis=1)

cfg = Config(width)
net, tuned, wider = Net(cfg), Net(cfg), Wider(cfg)
tuned.head = nn.Linear(width, 7)

def gram(x, other=x):
    return x @ other

def scaler(by):
    return lambda x: x * by

scale = scaler(tt.ones(5))

def square(x: Tensor2D[D, D]):
    return x

checked_square = tt.checked(square)
loader = tt.data.batches(x, labels, size=2)
args = argparse.Namespace(width=width)
grads = chain(x.trace()).sum().backward()
normal, policy = tt.distributions.Normal(x, 1.0), tt.distributions.Categorical(logits=x)
joint = tt.distributions.MultivariateNormal(x, scale_tril=tt.eye(3))
span = 5

class Windows:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return tt.zeros(span), index

windows = tt.data.batches(Windows(), size=2)
stacks = tt.data.batches(Windows(), size=2, collate=lambda rows: tt.stack([r[0] for r in rows]).T)

class Pair(typing.NamedTuple):
    first: object
    second: object = x

pair = Pair(labels)

@tt.compile
def step(x, y):
    return nn.cross_entropy(net(x), y)

def mend():
    global x
    x = tt.zeros(3, 3)

def transposing(f):
    @functools.wraps(f)
    def wrapper(x):
        return f(x.T)
    return wrapper

@transposing
def decorated(x):
    return x @ tt.zeros(4, 2)

@contextlib.contextmanager
def forgiving():
    with contextlib.suppress(Exception):
        yield

class Timer:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.took = 0.0

class Forgiving(Timer):
    def __exit__(self, *error):
        return True

def counter(count=0):
    def add():
        nonlocal count
        count += 1
    return add, lambda: count

add, count = counter()
mender, mending = threading.Thread(target=mend), (mend() for _ in range(1))
models, history = collections.OrderedDict(best=net), collections.defaultdict(list)
opt, many, samples = optim.Adam(net, lr=0.1), [tuned] * 300, [x] * 1000
"""


@pytest.fixture(scope="module")
def _shell(tmp_path_factory):
    settings, main = Config(), sys.modules["__main__"]
    settings.HistoryManager.enabled = False
    settings.InteractiveShell.warn_venv = False  # Another environment may be active.
    shell = InteractiveShell.instance(
        config=settings, ipython_dir=str(tmp_path_factory.mktemp("i"))
    )
    shell.run_cell("%load_ext typedtensor")
    yield shell
    shell.run_cell("%unload_ext typedtensor")
    shell.cleanup()
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture
def shell(_shell, capsys):
    _shell.run_cell(LIVE + "started = False", store_history=True).raise_error()
    assert capsys.readouterr() == ("", "")
    return _shell


def run(shell, cell):
    return shell.run_cell(cell, store_history=True)


def is_refused(result):
    return isinstance(result.error_before_exec, extension.CellRefused)


@pytest.mark.parametrize(
    "mistake",
    [
        "x @ x",
        "x + labels[:, None]",
        "x.sum().backward()",
        "tt.tensor(rows) @ x",
        "head(x)",
        "head.weight @ x",
        "chain(x) + x",
        "chain[2](x)",
        "conv(tt.zeros(1, 3, 9, 9)).reshape(8, 5, 5)",
        "batch['rest'][1][0] @ batch['x']",
        "net(x.T)",
        "tuned(x) + net(x)",
        "wider(x).reshape(4, 4)",
        "tt.zeros(net.width) @ x",
        "Net(Config(4))(x)",
        "gram(x)",
        "scale(x)",
        "step(x, labels[:3])",
        "decorated(x.T)",
        "checked_square(x)",
        "def f(a: Tensor2D[D, D]):\n    return a @ a\nf(x)",
        "for a, b in loader:\n    pass\na @ x",
        "Pair(x).first @ pair.second",
        "tt.zeros(args.width) @ x",
        "if width == 3:\n    x @ x",
        "for _ in range(1000):\n    x @ x",
        "[x @ x for _ in range(2)]",
        "def f():\n    return x @ x\nf()",
        "%matplotlib --list\nx @ x",
        "%time y = x @ x",
        "opt.lr = 0.01\nhistory['loss'].append(1.0)\nnet(x.T)",
        "with open(os.devnull), Timer():\n    x @ x",
        "total = sum(row.sum() for row in x)\nx @ x",
        "samples[5] @ x",
        "grads[chain[0].weight] @ x",
        "normal.sample() @ x",
        "policy.sample() + x",
        "joint.log_prob(x.T)",
        "for window, _ in windows:\n    pass\nwindow @ x",
        "next(iter(stacks)).T @ x",
    ],
)
def test_a_cell_that_must_fail_is_refused_before_it_starts(shell, mistake):
    cell = f"started = True\nfor _ in range(3):\n    loss = net(x).sum()\n{mistake}"
    assert is_refused(run(shell, cell)) and not shell.user_ns["started"]
    assert isinstance(run(shell, f"%%unchecked\n{cell}").error_in_exec, tt.TypedTensorError)
    assert shell.user_ns["started"]


@pytest.mark.parametrize(
    "cell",
    [
        "x = x.T @ x\nx @ x",
        "tuned(x) + tt.zeros(7)",
        "span = 4\nnext(iter(windows))[0] @ x",
        "net.head = nn.Linear(3, 3)\nnet(x) + x",
        "try:\n    x @ x\nexcept tt.ShapeError:\n    pass",
        "def f():\n    return x @ x\ntry:\n    f()\nexcept Exception:\n    pass",
        "with contextlib.suppress(tt.ShapeError):\n    x @ x",
        "def f():\n    return x @ x",
        "class A(nn.Module):\n    def forward(self):\n        return head(x)",
        "later = (x @ x for _ in range(2))",
        "def f():\n    yield x @ x\nlater = f()",
        "if width == 4:\n    x @ x",
        "if random.random() > 2:\n    x @ x",
        "random.random() > 2 and x @ x",
        "for _ in os.environ.get('NO_SUCH_VARIABLE', ''):\n    x @ x",
        "while random.random() > 2:\n    x @ x",
        "for _ in range(3):\n    if random.random() < 2:\n        break\n    x @ x",
        "def f():\n    if random.random() < 2:\n        return\n    x @ x\nf()",
        "y = x.T if random.random() < 2 else x\ny @ x",
        "square(x)",
        "y: Tensor2D[D, D] = x",
        "x.reshape(3, 4)",
        "Tensor2D[B, D].check(x).softmax(axis=0)",
        "def f(a: Tensor2D[D, D]):\n    return a\nf(x)",
        "x[labels == 0] + x",
        "conv.stride = (1, 1)\nconv(tt.zeros(1, 3, 9, 9)).reshape(8, 7, 7)",
        "strided(tt.zeros(1, 3, 9, 9)).reshape(8, 7, 7)",
        "widened(tt.zeros(5)) + x",
        "hooked(x) + tt.zeros(9)",
        "mend()\nx @ x",
        "decorated(x)",
        "exec('x = tt.zeros(3, 3)')\nx @ x",
        "globals()['x'] = tt.zeros(3, 3)\nx @ x",
        "%time x = tt.zeros(3, 3)\nx @ x",
        "get_ipython().push({'x': tt.zeros(3, 3)})\nx @ x",
        "setattr(net, 'head', nn.Linear(3, 3))\nnet(x) + x",
        "list(map(lambda _: mend(), os.sep))\nx @ x",
        "for _ in range(random.randint(0, 0)):\n    x @ x",
        "[x @ x for _ in enumerate(range(int(x.sum().item())))]",
        "for _ in zip(os.environ.get('NO_SUCH_VARIABLE', ''), 'ab'):\n    x @ x",
        "y = 0\nfor _ in range(random.randint(0, 0)):\n    y = y + x\ny + x.T",
        "with forgiving():\n    x @ x",
        "with Forgiving():\n    x @ x",
        "later = map(lambda a: a @ a, [x])",
        "later = (mend() for _ in range(2))\nx + tt.zeros(4, 3)",
        "mender.start(), mender.join()\nx @ x",
        "next(mending)\nx @ x",
        "add(), add(), add()\nx + tt.zeros(count())",
        "models['best'].head = nn.Linear(3, 3)\nnet(x) + x",
        "many[0].head = nn.Linear(3, 3)\ntuned(x) + x",
        "for _, part in net.named_modules():\n    part.head = nn.Linear(3, 3)\nnet(x) + x",
        "net.register_forward_hook(lambda layer, inputs, result: result.sum())\nnet(x) + x",
        "rows.resize((3, 4), refcheck=False)\nx @ tt.tensor(rows)",
        "vars()['x'] = tt.zeros(3, 3)\nx @ x",
        "net.to(tt.f64)\nnet(x.astype(tt.f64))\nnet.head.weight @ x.astype(tt.f64).T",
    ],
)
def test_a_cell_that_may_succeed_is_run(shell, cell):
    run(shell, cell).raise_error()


def test_the_refusal_says_where_why_and_how_to_go_on(shell, capsys):
    number = shell.execution_count - 1
    run(shell, "y = 1\nz = net(x.T)")
    said = capsys.readouterr().out
    assert "line 2: " in said and "z = net(x.T)" in said and "[3, 4]" in said
    assert f"In[{number}]" in said and "%%unchecked" in said and "Traceback" not in said


def test_a_mistake_that_may_not_be_reached_is_a_warning(shell, capsys):
    run(shell, "if random.random() > 2:\n    x @ x").raise_error()
    assert "line 2: " in capsys.readouterr().err


@pytest.mark.parametrize("bases", ["enum.Enum", "str, enum.Enum", "enum.StrEnum"])
def test_a_live_enum_chooses_its_branch(shell, capsys, bases):
    mode = f"import enum\nclass Mode({bases}):\n    SUM = 'sum'\n    CAT = 'cat'\nmode = Mode.CAT"
    run(shell, mode).raise_error()
    run(shell, "join = lambda mode: x + x if mode == Mode.SUM else tt.concat([x, x], axis=1)")
    for right in "mode", "Mode('cat')", "Mode['CAT']", "list(Mode)[1]":
        run(shell, f"join({right}) @ tt.ones(6)").raise_error()
    assert capsys.readouterr().err == ""
    assert is_refused(run(shell, "join(mode) @ tt.ones(3)"))


def test_an_enum_with_methods_of_its_own_is_not_trusted(shell):
    mode = "class Mode(enum.Enum):\n    A = 1\n    B = 2\n    __eq__ = lambda self, other: True"
    run(shell, f"import enum\n{mode}").raise_error()
    run(shell, "x @ (x.T if Mode.A == Mode.B else x)").raise_error()


def test_shapes_prints_the_cell_and_does_not_run_it(shell, capsys):
    run(shell, "%%shapes\nstarted = True\nh = net(x)\nbest = h.argmax(axis=1)\nh @ h").raise_error()
    said = capsys.readouterr()
    assert said.out.splitlines() == [
        "started = True",
        "h = net(x)               # [4, 2]",
        "best = h.argmax(axis=1)  # [4] i64",
        "h @ h",
    ]
    assert "line 5: " in said.err and not shell.user_ns["started"]


def test_a_module_counts_as_it_is_in_memory(shell, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "my_model.py"
    file.write_text("def f(x):\n    return x.T\nsize = 5\n")
    assert is_refused(run(shell, "import my_model\nmy_model.f(x) @ my_model.f(x)"))
    run(shell, "import my_model\nfrom my_model import f\nmy_model.size = 3").raise_error()
    assert is_refused(run(shell, "x @ my_model.f(x) @ f(x)"))
    run(shell, "from my_model import size\nx + tt.zeros(size)").raise_error()
    file.write_text("def f(x):\n    return x[0, 0]\n")
    run(shell, "my_model.f(x) @ x").raise_error()
    run(shell, "import importlib\nimportlib.reload(my_model)").raise_error()
    run(shell, "f(x) @ x\nmy_model.f(x) + x").raise_error()
    assert is_refused(run(shell, "my_model.f(x) @ x"))
    del sys.modules["my_model"]


def test_looking_at_live_values_runs_none_of_their_code(shell):
    spy = """\
calls = []
class Spy:
    def __getattr__(self, name): calls.append(name)
    def __repr__(self): calls.append("repr")
    def __len__(self): calls.append("len")
    def __eq__(self, other): calls.append("eq")
    @property
    def shape(self): calls.append("shape")
spy, loop, huge, lazy = Spy(), [], list(range(10**6)), iter([1])
loop.append(loop)
"""
    run(shell, spy).raise_error()
    assert is_refused(run(shell, "spy, loop, huge, lazy\nx @ x"))
    assert shell.user_ns["calls"] == [] and next(shell.user_ns["lazy"]) == 1


def test_a_dead_engine_stops_no_cell(shell, monkeypatch, capsys):
    engine = extension._loaded[shell]._engine
    psutil.Process(engine.start().pid).suspend()
    with monkeypatch.context() as patch:
        patch.setattr(engine, "patience", 0.1)
        patch.setattr(sys, "executable", "/no/such/python")
        for _ in range(2):
            assert isinstance(run(shell, "x @ x").error_in_exec, tt.ShapeError)
    assert capsys.readouterr().err.count("not checked") == 1
    assert is_refused(run(shell, "x @ x"))
