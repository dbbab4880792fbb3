import gzip
import struct

import numpy as np
import pytest
from support.examples import run

pytest.importorskip("matplotlib")


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


def test_it_learns_which_row_is_bright_and_plots_the_curve(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    for prefix, count in [("train", 640), ("t10k", 100)]:
        labels = rng.integers(10, size=count, dtype=np.uint8)
        images = rng.integers(100, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 2 * labels + 4] = 255
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(idx(labels))
    run("fashion_mnist", monkeypatch, tmp_path, "--plot", tmp_path / "curve.png")
    last = capsys.readouterr().out.splitlines()[-1]
    assert float(last.removeprefix("test accuracy ")) > 0.9
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_without_the_files(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run("fashion_mnist", monkeypatch, tmp_path)
    assert "train-images-idx3-ubyte.gz: there is no such file" in capsys.readouterr().err
