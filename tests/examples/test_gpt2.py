import json

import numpy as np
import pytest
from support.examples import example, run

import typedtensor as tt
from typedtensor import nn

CONFIG = {"vocab_size": 11, "n_head": 2, "n_embd": 8, "n_layer": 2, "n_positions": 16}


@pytest.fixture
def small():
    gpt2 = example("gpt2")
    return gpt2.Gpt2(gpt2.Config(**CONFIG))


def logits_of(model, ids):
    return model(ids, model.no_past(ids))[0]


def test_the_cache_gives_the_logits_of_a_full_pass(small):
    ids = tt.randint(2, 7, high=11)
    past, parts = small.no_past(ids), []
    for start, stop in [(0, 3), (3, 4), (4, 7)]:
        logits, past = small(ids[:, start:stop], past)
        parts.append(logits.numpy())
    np.testing.assert_allclose(np.hstack(parts), logits_of(small, ids).numpy(), atol=1e-4)


def test_every_parameter_gets_a_gradient(small):
    ids = tt.randint(2, 7, high=11)
    grads = nn.cross_entropy(logits_of(small, ids[:, :-1].trace()), ids[:, 1:]).backward()
    assert all(grads[parameter].abs().max().item() > 0 for parameter in small.parameters())


def test_the_script_on_a_folder_in_transformers_layout(small, tmp_path, monkeypatch, capsys):
    tokenizers = pytest.importorskip("tokenizers")
    words = {letter: index for index, letter in enumerate("abcdefghijk")}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "k"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"model_type": "gpt2"}))
    small.wpe.weight.assign(small.wpe.weight.detach() * 5)  # So that no token just repeats.
    state = {f"transformer.{k}": x.T if ".c_" in k else x for k, x in small.state_dict().items()}
    tt.save_tensors(tmp_path / "model.safetensors", {**state, "h.0.attn.bias": tt.ones(1)})

    expected = [2, 0]
    for _ in range(8):
        expected.append(logits_of(small, tt.tensor([expected]))[0, -1].argmax().item())
    run("gpt2", monkeypatch, "c a", "--tokens", 8, "--model", tmp_path)
    assert capsys.readouterr().out.strip() == tokenizer.decode(expected)
    assert len(set(expected[2:])) > 1


PROMPTS = [
    "I enjoy walking with my dog, but when it rains",
    "Alan Turing theorized that computers would one day",
    "def fibonacci(n):",
]


@pytest.mark.pretrained
@pytest.mark.filterwarnings("ignore:::transformers", "ignore:::torch", "ignore:::huggingface_hub")
def test_distilgpt2_matches_transformers():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    gpt2 = example("gpt2")
    try:
        folder = gpt2.fetch("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"the weights are not available: {error}")
    ours, theirs = gpt2.load(folder), transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    for prompt in PROMPTS:
        ids = tokenizer.encode(prompt)
        with torch.no_grad():
            expected = theirs(torch.tensor([ids])).logits.numpy()
            tokens = theirs.generate(
                torch.tensor([ids]), do_sample=False, max_new_tokens=30, eos_token_id=None
            )[0, len(ids) :].tolist()
        error = np.abs(logits_of(ours, tt.tensor([ids])).numpy() - expected).max()
        print(f"\nlogits differ by at most {error:.1e}: {tokenizer.decode(ids + tokens)!r}")
        assert error < 1e-3
        assert len(tokens) == 30 and list(gpt2.generate(ours, ids, 30)) == tokens
