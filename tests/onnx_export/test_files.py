"""What is in the file, and that an export never leaves a broken one."""

import os

import pytest
from support.exporting import Exported, assert_same, onnxruntime

import typedtensor as tt
from typedtensor import nn
from typedtensor._onnx import files

X = tt.ones(2, 200)


def assert_holds(path, model):
    session = onnxruntime.InferenceSession(path)
    assert_same(session.run(None, {session.get_inputs()[0].name: X.numpy()}), [model(X)], 1e-4)


def layers():
    return nn.Sequential(nn.Linear(200, 100), nn.ReLU(), nn.Linear(100, 300))


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(files, "LARGEST_MESSAGE", 50_000)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    model = layers()
    for name in "a.onnx", "b.onnx":
        tt.export_onnx(str(tmp_path / name), model, X)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def test_names_never_clash(tmp_path):
    layer = nn.Linear(2, 2)

    def function(weight, output, Gemm_1):
        y = layer(weight)
        return {"bias": y, "again": y, "output": output, "fixed": layer.bias, "two": 2}

    model = Exported(tmp_path, function, *(examples := [tt.randn(1, 2) for _ in range(3)]))
    assert list(model.inputs) == ["weight", "output", "Gemm_1"]
    assert list(model.outputs) == ["bias", "again", "output.output", "fixed", "two"]
    y = layer(examples[0])
    assert_same(model(examples), [y, y, examples[1], layer.bias, tt.tensor(2)], 1e-6)


def test_large_weights_go_beside_the_model_and_an_earlier_file_of_them_goes(tmp_path, small_limit):
    (tmp_path / "model.onnx.data").write_text("somebody else's")
    for model in (first := layers()), first, layers():
        Exported(tmp_path, model, X).agrees(X)
        assert len(list(tmp_path.glob("model.onnx.*.data"))) == 1
        assert (tmp_path / "model.onnx").stat().st_size < 5000
    Exported(tmp_path, nn.Linear(200, 2), X).agrees(X)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]


def test_a_model_that_was_moved_aside_keeps_its_weights(tmp_path, small_limit):
    tt.export_onnx(tmp_path / "model.onnx", first := layers(), X)
    (tmp_path / "model.onnx").rename(tmp_path / "first.onnx")
    tt.export_onnx(tmp_path / "model.onnx", layers(), X)
    assert_holds(tmp_path / "first.onnx", first)


@pytest.mark.parametrize("failing", [1, 2])
@pytest.mark.parametrize("same", [False, True])
def test_a_failure_leaves_the_earlier_export_whole(
    failing, same, tmp_path, small_limit, monkeypatch
):
    path, first, replace, calls = tmp_path / "model.onnx", layers(), os.replace, []
    tt.export_onnx(path, first, X)
    before = sorted(tmp_path.iterdir())

    def interrupted(*paths):
        assert_holds(path, first)  # as a kill would leave it
        calls.append(paths)
        if len(calls) == failing:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tt.export_onnx(path, first if same else layers(), X)
    assert sorted(tmp_path.iterdir()) == before
    assert_holds(path, first)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/model\.onnx"):
        tt.export_onnx(tmp_path / "absent" / "model.onnx", layers(), X)
