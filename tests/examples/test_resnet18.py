import re

import numpy as np
import pytest
from support.examples import example, run

import typedtensor as tt


def pytorch_logits(path, images):
    """ResNet-18 in PyTorch's functions, straight from the file."""
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    F, state = torch.nn.functional, load_file(path)

    def unit(x, conv, norm, stride):
        weight = state[f"{conv}.weight"]
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts))

    x = F.max_pool2d(unit(torch.from_numpy(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{layer}.{block}." for layer in (1, 2, 3, 4) for block in (0, 1)):
        stride = 2 if f"{at}downsample.0.weight" in state else 1
        inner = unit(x, f"{at}conv1", f"{at}bn1", stride).relu()
        shortcut = unit(x, f"{at}downsample.0", f"{at}downsample.1", 2) if stride == 2 else x
        x = (shortcut + unit(inner, f"{at}conv2", f"{at}bn2", 1)).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    tt.seed(0)
    model, path = example("resnet18").ResNet18(), tmp_path_factory.mktemp("r") / "a.safetensors"
    model(tt.randn(2, 3, 64, 64).trace())  # Gives the running statistics values of their own.
    tt.save(path, model)
    return model, path


def test_untrained_weights_match_pytorch_at_an_odd_size(untrained):
    model, path = untrained
    images = tt.randn(2, 3, 45, 70)
    assert sum(parameter.data().size for parameter in model.parameters()) == 11_689_512
    expected = pytorch_logits(path, images.numpy())
    np.testing.assert_allclose(model(images).numpy(), expected, atol=1e-4)


def test_the_script_on_a_grey_photo(untrained, tmp_path, monkeypatch, capsys):
    pytest.importorskip("PIL.Image").linear_gradient("L").resize((90, 60)).save(tmp_path / "a.png")
    run("resnet18", monkeypatch, tmp_path / "a.png", "--weights", untrained[1])
    assert len(set(re.findall(r"class (\d+) \(", capsys.readouterr().out))) == 5


@pytest.mark.pretrained
@pytest.mark.filterwarnings("ignore:::huggingface_hub")
def test_timms_weights_match_pytorch():
    pytest.importorskip("huggingface_hub")
    resnet, cbook = example("resnet18"), pytest.importorskip("matplotlib.cbook")
    try:
        path = resnet.fetch()
    except OSError as error:
        pytest.skip(f"the weights are not available: {error}")
    model = resnet.ResNet18()
    tt.load(path, model)
    photo = resnet.read_photo(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    images = tt.stack([photo, tt.randn(3, 224, 224)])
    found, expected = model(images).numpy(), pytorch_logits(path, images.numpy())
    error = np.abs(found - expected).max()
    print(f"\nlogits differ by at most {error:.1e}; the photo is class {found[0].argmax()}")
    assert error < 1e-3
    assert 652 in found[0].argsort()[-5:]  # "Military uniform"
