import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import typedtensor as tt
from typedtensor import nn, optim
from typedtensor._cli.main import main


@pytest.fixture(params=["safetensors", "npz"])
def path(request, tmp_path):
    model = nn.Linear(300, 4).bfloat16()
    model.bias.assign(1.5)
    tt.save(tmp_path / f"a.{request.param}", model, optim.SGD(model, lr=0.1), extra={"epoch": 2})
    return tmp_path / f"a.{request.param}"


def test_a_checkpoint_is_listed(path, capsys):
    assert main(["inspect", str(path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:3] == [
        f"{path}: {path.suffix[1:]}, typedtensor format 2",
        "weight bf16 [4, 300]",
        "bias bf16 [4]",
    ]
    assert lines[-4] == "2 tensors, 1,204 elements, 2,408 bytes"
    assert lines[-3].startswith("optimizer: SGD, ")
    assert lines[-2:] == ["random streams: default", 'extra: {"epoch": 2}']


def test_verify_reads_the_tensors(path, capsys):
    assert main(["inspect", "--verify", str(path)]) == 0
    path.write_bytes(path.read_bytes().replace(b"\xc0\x3f" * 4, bytes(8)))
    assert main(["inspect", "--verify", str(path)]) == 1
    assert "`bias`" in capsys.readouterr().err


def test_names_cannot_control_the_terminal(tmp_path, capsys):
    safetensors.numpy.save_file({"\x1b[2Ja\nb": np.ones(1)}, tmp_path / "a")
    assert main(["inspect", str(tmp_path / "a")]) == 0
    assert r"  \x1b[2Ja\nb  " in capsys.readouterr().out


def test_a_bad_file_gets_one_line_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "typedtensor", "inspect", "absent.npz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "typedtensor: cannot load absent.npz: there is no such file\n"


def test_no_command_shows_the_commands(capsys):
    assert main([]) == 0
    assert all(
        f"    {name} " in out
        for out in [capsys.readouterr().out]
        for name in ("check", "demo", "inspect")
    )


@pytest.mark.parametrize("arguments", [["check"], ["inspect"], ["train"]])
def test_a_wrong_command_shows_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: typedtensor" in capsys.readouterr().err
