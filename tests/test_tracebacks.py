"""How the library's errors are shown."""

import os
import pickle
import subprocess
import sys
import traceback

import pytest

import typedtensor as tt

SCRIPT = """
import typedtensor as tt

class Net(tt.nn.Module):
    def forward(self, x):
        return x @ x

def test_it():
    tt.nn.Sequential(Net())(tt.zeros(2, 3))
"""


def run(folder, text, *command, **variables):
    (folder / "test_script.py").write_text(text)
    env = {**os.environ, "TYPEDTENSOR_TRACEBACK": "", **variables}
    command = [sys.executable, *command, "test_script.py"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def files(said):
    return [os.path.basename(x.split('"')[1]) for x in said.splitlines() if x.startswith("  File")]


def test_python_shows_only_the_users_frames(tmp_path):
    said = run(tmp_path, SCRIPT + "test_it()")
    assert files(said) == ["test_script.py"] * 3 and "return x @ x" in said
    assert said.splitlines()[-1].startswith("typedtensor.ShapeError: ")


def test_the_whole_can_be_asked_for(tmp_path):
    assert "core.py" in files(run(tmp_path, SCRIPT + "test_it()", TYPEDTENSOR_TRACEBACK="full"))


def test_other_errors_and_pythons_hook_are_left_alone(tmp_path):
    ending = """
import sys
try:
    test_it()
except tt.ShapeError:
    print("untouched" if sys.excepthook is sys.__excepthook__ else "replaced")
    Net.forward = lambda self, x: 1 / 0
test_it()
"""
    said = run(tmp_path, SCRIPT + ending)
    assert "untouched" in said and "_module.py" in files(said)


def test_pytest_shows_only_the_users_frames(tmp_path):
    said = run(tmp_path, SCRIPT, "-m", "pytest", "-p", "no:cacheprovider")
    assert "return x @ x" in said and "ShapeError" in said and "core.py" not in said


def test_ipython_shows_only_the_users_frames(tmp_path):
    pytest.importorskip("IPython")
    cell = SCRIPT + "test_it()"
    text = f"import IPython\nIPython.InteractiveShell.instance(colors='nocolor').run_cell({cell!r})"
    said = run(tmp_path, text, IPYTHONDIR=str(tmp_path))
    assert "return x @ x" in said and "cannot matmul" in said and "core.py" not in said


@pytest.mark.parametrize(
    ("fail", "public", "builtin"),
    [
        (lambda: tt.zeros(2) + tt.zeros(3), tt.ShapeError, ValueError),
        (lambda: tt.zeros(2).sum(4), tt.ShapeError, IndexError),
        (lambda: list(tt.zeros()), tt.ShapeError, TypeError),
        (lambda: tt.zeros(2) + tt.arange(2), tt.DTypeError, TypeError),
        (lambda: tt.load_tensors("absent.npz"), tt.CheckpointError, FileNotFoundError),
    ],
)
def test_an_error_prints_under_its_public_name_and_pickles(fail, public, builtin):
    with pytest.raises(public) as caught:
        fail()
    [line] = traceback.format_exception_only(caught.value)
    assert line.startswith(f"typedtensor.{public.__name__}: ")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is type(caught.value) and isinstance(copy, builtin)
    assert str(copy) == str(caught.value)


def test_a_users_subclass_keeps_its_own_name():
    class Mine(tt.ShapeError):
        pass

    assert Mine.__module__ == __name__ and Mine.__qualname__.endswith("Mine")


def test_an_index_error_is_shown_briefly_too_and_pickles(tmp_path):
    said = run(tmp_path, "import typedtensor as tt\ntt.zeros(3)[[5]]")
    assert files(said) == ["test_script.py"] and said.splitlines()[-1].startswith("IndexError: ")
    with pytest.raises(IndexError) as caught:
        tt.zeros(3)[3]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is type(caught.value) and str(copy) == str(caught.value)
