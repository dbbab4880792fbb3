"""The examples pass `typedtensor check` honestly, and a mistake put into one is found."""

import re
import subprocess
import sys

import pytest
from support.examples import EXAMPLES, example, run

from typedtensor._analysis import Project, Source

pytest.importorskip("mypy")

MISTAKES = [
    ("fashion_mnist", "32 * 7 * 7", "32 * 6 * 6"),
    ("fashion_mnist", "model(x.trace())", "model(x)"),
    ("fashion_mnist", "pixels.astype(f32)", "pixels"),
    ("gpt2", "past.keys, k], axis=2", "past.keys, k], axis=1"),
    ("gpt2", "mixed.swapaxes(1, 2).reshape", "mixed.reshape"),
    ("gpt2", "self.wte.weight.T", "self.wte.weight"),
    ("gpt2", "nn.Linear(4 * width, width)", "nn.Linear(2 * width, width)"),
    ("resnet18", "wide, 1, stride=stride", "wide, 1, stride=1"),
    ("resnet18", "Block(128, 256", "Block(64, 256"),
    ("resnet18", "mean(axis=(2, 3))", "mean(axis=(1, 2))"),
    ("smollm2", "mixed.swapaxes(1, 2).reshape", "mixed.reshape"),
    ("smollm2", "cache.values, v], axis=2", "cache.values, v], axis=1"),
    ("smollm2", "angles.cos().astype(x.dtype)", "angles.cos()"),
    ("char_gpt", "q @ k.mT", "q @ k"),
    ("char_gpt", "y.swapaxes(1, 2).reshape", "y.reshape"),
    ("char_gpt", "windows[:, 1:])", "windows)"),
    ("char_gpt", "nn.Linear(4 * width, width)", "nn.Linear(4 * width, 4 * width)"),
    ("custom_layer", "x @ self.centres.T", "x @ self.centres"),
    ("custom_layer", "axis=-1, keepdims=True", "axis=-1"),
    ("custom_layer", "points.trace())[:, 0]", "points.trace())"),
    ("diffusion", "wide + narrow", "wide + wide"),
    ("diffusion", "[:, :, None, None]", "[:, None, None, :]"),
    ("diffusion", "reversed(self.up)", "self.up"),
    ("gaussian_process", "self.kernel(x, new)", "self.kernel(new, x)"),
    ("gaussian_process", "sum(axis=0)", "sum(axis=1)"),
    ("lazy_graph", "x @ w,", "w @ x,"),
    ("lazy_graph", "g.placeholder(200, name", "g.placeholder(200, 1, name"),
    ("lora", "self.lora_b.T", "self.lora_b"),
    ("lora", "tt.zeros(outputs, rank)", "tt.zeros(outputs)"),
    ("lora", "logits, ids[:, 1:]", "logits, ids"),
    ("lora", "Lora(block.mlp.c_proj", "Lora(block.mlp.c_fc"),
    ("lstm", "argmax(axis=1)", "argmax(axis=0)"),
    ("lstm", "h[-1]", "h[:, -1]"),
    ("lstm", "nn.LSTM(16, hidden)", "nn.LSTM(hidden, 16)"),
    ("lstm", "nn.Linear(hidden, 2)", "nn.Linear(2, hidden)"),
    ("pinn", "times]).trace()", "times])"),
    ("pinn", ".squeeze(1)", ""),
    ("ppo", "self.critic(states).squeeze(1)", "self.critic(states)"),
    ("ppo", "fell[:, None]", "fell"),
    ("ppo", "fell.astype(f32)", "fell"),
    ("ppo", "turn], axis=1", "turn], axis=0"),
    ("tape", "predict(x.trace())", "predict(x)"),
    ("tape", "x @ weight + bias", "x * weight + bias"),
    ("training_script", "radius[:, None]", "radius"),
    ("training_script", "arm.astype(f32)", "arm"),
    ("training_script", "nn.Linear(WIDTH, 3)", "nn.Linear(3, WIDTH)"),
    ("vae", "ConvTranspose2d(8, 1, 4", "ConvTranspose2d(8, 1, 3"),
    ("vae", "2 * latent", "latent"),
    ("vae", "reshape(-1, 16, 4, 4)", "reshape(-1, 4, 4, 16)"),
]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_has_no_escapes(path):
    assert not re.search(r"type: *ignore|\bcast\(", path.read_text("utf-8"))


def test_the_examples_pass_strictly(tmp_path):
    for package in ["matplotlib", "PIL", "tokenizers"]:
        pytest.importorskip(package)
    command = [sys.executable, "-m", "typedtensor", "check", "--strict-shapes", EXAMPLES]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def find(module):
    path = EXAMPLES / f"{module}.py"
    return Source(module, str(path), path.read_text("utf-8")) if path.exists() else None


@pytest.mark.parametrize(("name", "right", "wrong"), MISTAKES)
def test_a_mistake_is_found(name, right, wrong):
    source = find(name).text
    assert source.count(right) == 1
    assert Project(find).survey(Source("copy", "copy.py", source.replace(right, wrong))).problems


def test_the_tour_pairs_each_mistake_with_both_reports(monkeypatch, capsys):
    for call in example("shape_errors").CALLS:
        call()
    run("shape_errors", monkeypatch)
    pairs = re.findall(r"mypy: +(.*)  \[\w+\]\n +run time: (.*)", capsys.readouterr().out)
    assert len(pairs) == 8
    unseen = [static for static, live in pairs if live == "no error"]
    assert len(unseen) == 2 and "scrambles" in unseen[0] and "the result needs" in unseen[1]
