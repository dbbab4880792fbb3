import json
from dataclasses import asdict

import numpy as np
import pytest
from support.closeness import assert_close
from support.examples import example, run

import typedtensor as tt

smollm2 = example("smollm2")
SMALL = smollm2.Config(11, 16, 24, 2, 4, 2, 4, 64, 1e-5, 100.0, eos_token_id=-1)


def reference(weights, ids):
    """The logits after the last of `ids`, in NumPy and without a cache."""
    w = {name.removesuffix(".weight"): x.astype(tt.f64).numpy() for name, x in weights.items()}
    turns = np.exp(1j * np.arange(len(ids))[:, None] * 100.0 ** -np.array([0, 0.5]))

    def normed(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def heads(x, name):
        x = (x @ w[name].T).reshape(len(ids), -1, 4).swapaxes(0, 1)
        return x.repeat(4 // len(x), axis=0)

    x = w["embed_tokens"][ids]
    for layer in ("layers.0", "layers.1"):
        y = normed(x, f"{layer}.input_layernorm")
        q, k, v = (heads(y, f"{layer}.self_attn.{name}_proj") for name in "qkv")
        q, k = ((z[..., :2] + 1j * z[..., 2:]) * turns for z in (q, k))
        shares = np.tril(np.exp((q @ k.conj().mT).real / 2))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + mixed @ w[f"{layer}.self_attn.o_proj"].T
        y = normed(x, f"{layer}.post_attention_layernorm")
        gate, up = (y @ w[f"{layer}.mlp.{name}_proj"].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.mlp.down_proj"].T
    return normed(x[-1], "norm") @ w["embed_tokens"].T


@pytest.fixture
def weights(tmp_path):
    """Of a small model, which is also in `tmp_path` as transformers would write it."""
    state = smollm2.SmolLM2(SMALL, tt.bf16).state_dict()
    state = {k: x * 4 if "_proj" in k else x for k, x in state.items()}  # No token just repeats.
    tt.save_tensors(tmp_path / "model.safetensors", {f"model.{k}": x for k, x in state.items()})
    config = {key: value for key, value in asdict(SMALL).items() if key != "head_dim"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    return state


@pytest.mark.parametrize("dtype", [tt.f32, tt.bf16])
def test_one_plan_serves_a_growing_cache(weights, tmp_path, dtype):
    model, ids = smollm2.load(tmp_path, dtype), tt.randint(12, high=11).tolist()
    caches, step = model.empty_caches(1), tt.compile(model)
    model(tt.tensor([ids[:3]]), caches)
    for at in range(3, 12):
        logits = step(tt.tensor([[ids[at]]]), caches)[0]
        assert_close(logits, reference(weights, ids[: at + 1]), 1e-4 if dtype is tt.f32 else 0.3)
    assert caches[1].keys.shape == (1, 2, 12, 4) and caches[1].keys.dtype is dtype
    assert step._recordings == 2


def test_the_script(weights, tmp_path, monkeypatch, capsys):
    tokenizers = pytest.importorskip("tokenizers")
    words = {letter: index for index, letter in enumerate("abcdefghijk")}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "k"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    prompt, answer = tokenizer.encode(smollm2.CHAT.format("c a")).ids, []
    for _ in range(8):
        answer.append(int(reference(weights, prompt + answer).argmax()))
    run("smollm2", monkeypatch, "c a", "--tokens", 8, "--f32", "--model", tmp_path)
    assert capsys.readouterr().out.strip() == tokenizer.decode(answer)
    assert len(set(answer)) > 1


QUESTIONS = [
    "What is the capital of France?",
    "Explain why the sky is blue.",
    "Write a Python function that reverses a string.",
]


@pytest.mark.pretrained
@pytest.mark.filterwarnings("ignore:::transformers", "ignore:::torch", "ignore:::huggingface_hub")
def test_smollm2_matches_transformers():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    try:
        folder = smollm2.fetch("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError as error:
        pytest.skip(f"the weights are not available: {error}")
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    full, half = smollm2.load(folder, tt.f32), smollm2.load(folder)
    for question in QUESTIONS:
        ids = tokenizer.encode(smollm2.CHAT.format(question))
        with torch.no_grad():
            expected = theirs(torch.tensor([ids])).logits[0, -1].numpy()
            made = theirs.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=30)
        tokens = [x for x in made[0, len(ids) :].tolist() if x != full.config.eos_token_id]
        errors = [
            np.abs(model(tt.tensor([ids]), model.empty_caches(1))[0].numpy() - expected).max()
            for model in (full, half)
        ]
        print(f"\nf32 differs by {errors[0]:.1e} and bf16 by {errors[1]:.1e}; {len(tokens)} tokens")
        assert errors[0] < 1e-3 and errors[1] < 1
        assert list(smollm2.generate(full, ids, 30)) == tokens
    ids = tokenizer.encode(smollm2.CHAT.format(QUESTIONS[0]))
    assert "Paris" in tokenizer.decode(list(smollm2.generate(half, ids, 30)))
