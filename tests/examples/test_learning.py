"""Each short example runs briefly, as its script does, and learns."""

import json
import re
import subprocess
import sys

import pytest
from support.examples import EXAMPLES, example, run

import typedtensor as tt


@pytest.fixture
def script(monkeypatch, capsys, tmp_path):
    """Run an example in an empty folder, and give the lines that it prints."""
    monkeypatch.chdir(tmp_path)

    def lines(name, *arguments):
        run(name, monkeypatch, *arguments)
        return capsys.readouterr().out.splitlines()

    return lines


@pytest.fixture
def is_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    return lambda name: (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def last_number(line):
    return float(re.findall(r"[\d.]+(?:e[-+]\d+)?", line)[-1])


def test_the_character_gpt_continues_its_text(script, tmp_path):
    text = "a cat sat on the mat. " * 20  # From the last character alone, the best loss is 0.78.
    (tmp_path / "text.txt").write_text(text)
    *_, loss, written = script("char_gpt", "text.txt", "--steps", 170, "--layers", 1)
    assert last_number(loss) < 0.2
    assert "a cat sat on the mat" in written


def test_the_character_gpt_cannot_see_ahead():
    gpt = example("char_gpt")
    model, ids = gpt.Gpt(gpt.Config(7, width=8, heads=2, layers=1)), tt.randint(2, 6, high=7)
    assert (model(ids)[:, :3] - model(ids[:, :3])).abs().max().item() < 1e-6


def test_the_lstm_tells_unseen_words_from_their_mirror_images(script):
    assert last_number(script("lstm", "--epochs", 2)[-1]) > 0.8


def test_the_vae_beats_any_model_that_ignores_its_code(script, is_drawn):
    images = example("vae").discs(2000)
    mean = images.mean(axis=0).clamp(1e-6, 1)
    entropy = -(mean * mean.log() + (1 - mean) * (1 - mean).log()).sum().item()
    assert last_number(script("vae", "--steps", 400)[-1]) < entropy / 2
    assert is_drawn("vae.png")


def test_ppo_drops_the_pole_less_often(script, is_drawn):
    first, last = map(last_number, script("ppo", "--rounds", 8))
    assert last < first / 3
    assert is_drawn("ppo.png")


def test_the_gaussian_process_finds_the_input_that_matters(script):
    *_, scales, inside, error = script("gaussian_process")
    first, *others = map(float, scales.split()[2:])
    assert min(others) > 10 * first
    assert 0.9 < last_number(inside) < 0.99
    assert last_number(error) < 0.12  # The noise alone gives 0.1.


def test_diffusion_learns_from_a_folder_through_workers(script, is_drawn, tmp_path):
    command = [sys.executable, EXAMPLES / "diffusion.py", "pictures", "--epochs", "15"]
    (folder := tmp_path / "pictures").mkdir()
    example("diffusion").paint_squares(folder, 96)
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    first, *_, last, _ = done.stdout.splitlines()
    assert last_number(last) < 0.65 * last_number(first)
    assert not done.stderr and is_drawn("diffusion.png")


def test_the_pinn_finds_the_exact_solution(script, is_drawn):
    assert last_number(script("pinn")[-1]) < 0.05
    assert is_drawn("pinn.png")


def test_a_custom_layer_learns_through_a_custom_op(script):
    assert last_number(script("custom_layer")[-1]) > 0.9


def test_the_tape(script):
    first, second, refusal, fixed, learning, line = script("tape")
    assert first.endswith("[2.0, 4.0, 6.0]") and second.endswith("[6.0, 12.0, 18.0]")
    assert refusal.startswith("TapeError")
    assert fixed.endswith("[10.0, 21.0]") and learning.endswith("[20.0, 42.0]")
    assert line == "y = 2.00 a -3.00 b +0.50"


def test_newtons_method_converges_in_a_lazy_graph(script):
    *_, last, weights = script("lazy_graph")
    assert last_number(last) < 1e-6
    assert list(map(float, weights.split()[1:])) == pytest.approx([2, -1, 0], abs=0.5)


def test_an_interrupted_script_ends_as_an_unbroken_one(script, is_drawn, monkeypatch):
    assert last_number(script("training_script", "--epochs", 5)[-1]) > 0.95
    assert is_drawn("spirals.png")

    save, saved = tt.save, []

    def save_and_stop_once(*arguments, extra):
        save(*arguments, extra=extra)
        saved.append(extra["epochs"])
        if len(saved) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(tt, "save", save_and_stop_once)
    arguments = ["--epochs", 5, "--checkpoint", "broken.safetensors"]
    with pytest.raises(KeyboardInterrupt):
        script("training_script", *arguments)
    script("training_script", *arguments)
    assert saved == [1, 2, 3, 4, 5]
    whole, resumed = tt.load_tensors("spirals.safetensors"), tt.load_tensors("broken.safetensors")
    assert whole.keys() == resumed.keys()
    assert all(whole[name].tolist() == resumed[name].tolist() for name in whole)


@pytest.fixture
def lora(monkeypatch):
    pytest.importorskip("tokenizers")
    monkeypatch.syspath_prepend(EXAMPLES)
    return example("lora")


def write_tiny_gpt2(folder, lora):
    """A random model in transformers' layout, whose tokens are the lessons' words."""
    import tokenizers

    words = {word: i for i, word in enumerate(sorted(set(" ".join(lora.LESSONS).split())))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "The"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"vocab_size": len(words), "n_head": 2, "n_embd": 32, "n_layer": 1, "n_positions": 32}
    (folder / "config.json").write_text(json.dumps(config))
    state = lora.gpt2.Gpt2(lora.gpt2.Config(**config)).state_dict()
    state = {name: x.T if ".c_" in name else x for name, x in state.items()}
    tt.save_tensors(folder / "model.safetensors", state)
    return tokenizer


def recited(lines, when):
    return [line.removeprefix(when) for line in lines if line.startswith(when)]


def test_lora_teaches_a_tiny_model_through_its_adapters_alone(script, lora, tmp_path):
    folder = tmp_path / "tiny"
    folder.mkdir()
    tokenizer = write_tiny_gpt2(folder, lora)
    lines = script("lora", "--model", folder, "--steps", 300, "--rank", 8)
    assert not set(recited(lines, "before: ")) & set(lora.LESSONS)
    assert recited(lines, "after: ") == lora.LESSONS

    fresh = lora.gpt2.load(folder)
    lora.adapt(fresh, 8)
    report = tt.load("lora.safetensors", fresh, strict=False)
    assert not report.unexpected and not any("lora" in name for name in report.missing)
    ids = tokenizer.encode(lora.LESSONS[0]).ids
    assert list(lora.gpt2.generate(fresh, ids[:4], len(ids) - 4)) == ids[4:]


@pytest.mark.pretrained
@pytest.mark.filterwarnings("ignore:::huggingface_hub")
def test_lora_teaches_distilgpt2(script, lora):
    try:
        folder = lora.gpt2.fetch("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"the weights are not available: {error}")
    assert recited(script("lora", "--model", folder), "after: ") == lora.LESSONS


def test_the_ode_is_solved_accurately_and_learnt_with_one_recording(script, monkeypatch):
    ode, start, times = example("neural_ode"), tt.tensor([[1.0, 2.0]]), tt.tensor([0.5, 2.0])
    states, _ = ode.solve(lambda y: -y, start, times, 1e-5)
    assert (states[:, 0] - start * (-times).exp()[:, None]).abs().max().item() < 1e-4
    loss = tt.nn.mse_loss
    monkeypatch.setattr(tt.nn, "mse_loss", lambda *pair: print("recorded") or loss(*pair))
    recorded, first, last = script("neural_ode", "--steps", 150)
    assert last_number(last) < last_number(first) / 100
    assert first.split()[2] != last.split()[2]  # The number of the solver's steps has changed.
    assert recorded == "recorded"  # A compiled function prints only while it is recorded.
