import dataclasses
import json
import math
import re

import numpy as np
import pytest

import typedtensor as tt
from typedtensor import nn
from typedtensor.nn import init

JSON = {
    init.Constant(5): '{"Constant":{"value":5.0}}',
    init.Ones(): '"Ones"',
    init.Zeros(): '"Zeros"',
    init.Uniform(0, 1): '{"Uniform":{"min":0.0,"max":1.0}}',
    init.Normal(0, 1): '{"Normal":{"mean":0.0,"std":1.0}}',
    init.KaimingUniform(1): '{"KaimingUniform":{"gain":1.0,"fan_out_only":false}}',
    init.KaimingNormal(1, True): '{"KaimingNormal":{"gain":1.0,"fan_out_only":true}}',
    init.XavierUniform(1): '{"XavierUniform":{"gain":1.0}}',
    init.XavierNormal(1): '{"XavierNormal":{"gain":1.0}}',
    init.Orthogonal(1): '{"Orthogonal":{"gain":1.0}}',
}
SHAPE, FAN_IN, FAN_OUT = (200, 50, 2, 2), 200, 800


def distance(values, cdf):
    """Kolmogorov's statistic, which is above 2 once in 1,500 samples of the distribution."""
    values = np.sort(values.ravel()).tolist()
    gaps = np.array(list(map(cdf, values))) - (np.arange(len(values)) + 0.5) / len(values)
    return np.abs(gaps).max() * math.sqrt(len(values))


def uniform(low, high):
    return lambda x: (x - low) / (high - low) if low <= x <= high else math.inf


def within(bound):
    return uniform(-bound * (1 + 1e-7), bound * (1 + 1e-7))


def normal(mean, std):
    return lambda x: (1 + math.erf((x - mean) / std / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("initializer", "cdf"),
    [
        (init.Uniform(-2, 5), uniform(-2, 5)),
        (init.Normal(3, 0.5), normal(3, 0.5)),
        (init.KaimingUniform(2), within(2 * math.sqrt(3 / FAN_IN))),
        (init.KaimingUniform(2, fan_out_only=True), within(2 * math.sqrt(3 / FAN_OUT))),
        (init.KaimingNormal(2), normal(0, 2 / math.sqrt(FAN_IN))),
        (init.KaimingNormal(2, fan_out_only=True), normal(0, 2 / math.sqrt(FAN_OUT))),
        (init.XavierUniform(2), within(2 * math.sqrt(6 / (FAN_IN + FAN_OUT)))),
        (init.XavierNormal(2), normal(0, 2 * math.sqrt(2 / (FAN_IN + FAN_OUT)))),
        (init.Orthogonal(2), normal(0, 2 / math.sqrt(200))),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value),
)
def test_draws_follow_their_distribution(initializer, cdf):
    values = initializer.init(*SHAPE, rng=np.random.default_rng(0)).numpy()
    assert distance(values, cdf) < 2
    assert distance(values * 1.1, cdf) > 2


def test_fills():
    fills = init.Constant(-2.5), init.Ones(), init.Zeros()
    assert [fill.init(1, 2).tolist() for fill in fills] == [[[-2.5, -2.5]], [[1, 1]], [[0, 0]]]


def test_given_fans_replace_those_of_the_shape():
    values = init.XavierUniform().init_with(10000, fan_in=2, fan_out=4).numpy()
    assert distance(values, within(1)) < 2
    with pytest.raises(tt.ShapeError, match="fan_out="):
        init.XavierUniform().init_with(3, fan_in=2)


@pytest.mark.parametrize("shape", [(5, 5), (3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = init.Orthogonal(gain=2).init(*shape).numpy().reshape(shape[0], -1)
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(gram, 4 * np.eye(len(gram)), atol=1e-5)


def test_orthogonal_favours_no_sign():
    corners = [init.Orthogonal().init(3, 3).numpy()[0, 0] for _ in range(400)]
    assert abs(np.mean(corners)) < 0.12


@pytest.mark.parametrize("initializer", JSON, ids=repr)
def test_each_gives_a_trainable_parameter_in_any_float_dtype_and_size(initializer):
    w = initializer.init(2, 3, dtype=tt.bf16, device="cpu")
    assert w.trace().sum().backward().of({"w": w})["w"].dtype is tt.bf16
    assert initializer.init(0, 3).shape == (0, 3)
    assert initializer.init(3, 0).shape == (3, 0)
    assert nn.Linear(3, 2, weight_init=initializer).weight.shape == (2, 3)


@pytest.mark.parametrize(("initializer", "text"), JSON.items(), ids=JSON.values())
def test_the_json_is_burns(initializer, text, tmp_path):
    assert re.sub(r"\s", "", str(initializer)) == text
    assert init.Initializer.load_binary(text.encode()) == initializer
    initializer.save(tmp_path / "init.json")
    assert (tmp_path / "init.json").read_bytes() == json.dumps(json.loads(text), indent=2).encode()
    assert init.Initializer.load(tmp_path / "init.json") == initializer


def test_initializers_are_frozen_values():
    assert init.XavierNormal(1) != init.XavierUniform(1) != init.XavierUniform(2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        init.Normal().std = 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_from_a_windows_editor_reads_like_a_clean_one(encoding):
    text = '{\r\n\t"Normal": {"mean": 1, "std": 2e-2, "note": "é"}\r\n}\r\n'
    assert init.Initializer.load_binary(text.encode(encoding)) == init.Normal(1, 0.02)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{"Normal": {"mean": 0}}', "`std`"),
        (b'"Normal"', "`mean` and `std`"),
        (b'{"Normal": {"mean": 0, "std": -1}}', "`std` of 0 or more"),
        (b'{"Normal": {"mean": null, "std": 1}}', "`mean`"),
        (b'{"Normal": {"mean": NaN, "std": 1}}', "`mean`"),
        (b'{"Normal": {"mean": 0, "std": "1"}}', "`std`"),
        (b'{"Normal": {"mean": 0, "std": 1, "std": 2}}', "`std` is given twice"),
        (b'{"Constant": {"value": true}}', "`value`"),
        (b'{"Constant": {"value": 1' + b"0" * 400 + b"}}", "`value`"),
        (b'{"Constant": 1}', "braces"),
        (b'{"Uniform": {"min": 1, "max": 1}}', "`min` < `max`"),
        (b'{"KaimingNormal": {"gain": 1, "fan_out_only": 0}}', "`fan_out_only`"),
        (b'"zeros"', "Zeros"),
        (b'{"Ones": null, "Zeros": null}', "one name"),
        (b'{"Constant": {"value": 1,5}}', "line 1"),
        (b"", "JSON"),
        (b'"\xff"', "JSON"),
        (b"[" * 100_000, "JSON"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_configuration_names_its_fault(data, words, tmp_path):
    (tmp_path / "bad.json").write_bytes(data)
    with pytest.raises(tt.ConfigError, match=rf"bad\.json.*{re.escape(words)}"):
        init.Initializer.load(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda: init.Initializer.load("absent.json"), tt.ConfigError),
        (lambda: init.Ones().save("absent/init.json"), tt.ConfigError),
        (lambda: init.XavierNormal(gain=-1), tt.ConfigError),
        (lambda: init.Initializer().init(2), tt.ConfigError),
        (lambda: init.Constant(1e6).init(2, dtype=tt.f16), tt.ConfigError),
        (lambda: init.KaimingNormal().init_with(2, fan_in=-1), tt.ConfigError),
        (lambda: init.KaimingNormal().init(2), tt.ShapeError),
        (lambda: init.Orthogonal().init(2), tt.ShapeError),
        (lambda: init.Ones().init(-1), tt.ShapeError),
        (lambda: init.Ones().init((2, 3)), tt.ShapeError),
        (lambda: init.Ones().init(2, dtype=tt.i64), tt.DTypeError),
    ],
)
def test_bad_input(action, error):
    with pytest.raises(error):
        action()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    nn.init.Ones().save(path := tmp_path / "init.json")
    monkeypatch.setattr("os.fsync", no_space)
    with pytest.raises(tt.ConfigError, match="No space"):
        nn.init.Zeros().save(path)
    assert nn.init.Initializer.load(path) == nn.init.Ones()
