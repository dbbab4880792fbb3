"""Channel dropout, instance normalisation and bags of embeddings, as layers."""

import pytest
from support.closeness import assert_close

import typedtensor as tt
from typedtensor import nn


def test_a_channel_is_dropped_whole_and_only_in_training():
    layer, x = nn.Dropout2d(0.25), tt.ones(40, 50, 2, 3)
    y = layer(x.trace()).detach().flatten(2)
    assert (y.max(axis=2) == y.min(axis=2)).all()
    assert_close(y.max(), 4 / 3, 1e-6)
    assert y.mean().item() == pytest.approx(1, abs=0.06)
    assert (layer(x) == 1).all()
    assert (layer.eval()(x.trace()) == 1).all()


def test_running_statistics_are_those_of_pytorch():
    torch = pytest.importorskip("torch")
    options = {"affine": True, "track_running_stats": True, "momentum": 0.3}
    ours, theirs = nn.InstanceNorm2d(3, **options), torch.nn.InstanceNorm2d(3, **options)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    step = tt.compile(lambda x: ours(x.trace()).detach())
    for _ in range(3):
        x = tt.randn(2, 3, 4, 5) * 3 + 1
        assert_close(step(x), theirs(torch.tensor(x.numpy())).detach().numpy(), 1e-5)
    assert_close(ours(x).detach(), theirs.eval()(torch.tensor(x.numpy())).detach().numpy(), 1e-5)


def test_a_bag_layer_takes_a_last_offset():
    layer = nn.EmbeddingBag(4, 2, mode="sum", include_last_offset=True)
    found = layer(tt.tensor([1, 3, 2]), tt.tensor([0, 2, 2]))
    assert_close(found.detach(), [(layer.weight[1] + layer.weight[3]).tolist(), [0, 0]], 1e-6)


IDS = tt.tensor([1, 2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Dropout2d()(tt.ones(2, 3, 4)), "Dropout2d needs .batch, channels, height"),
        (lambda: nn.InstanceNorm1d(3)(tt.ones(2, 4, 3)), "needs 3 channels on axis 1"),
        (lambda: nn.InstanceNorm2d(3)(tt.ones(2, 3, 1, 1)), "more than one value a channel"),
        (lambda: nn.EmbeddingBag(4, 2)(IDS), "without offsets"),
        (lambda: nn.EmbeddingBag(4, 2)(IDS, tt.tensor([1, 2])), "start at 0"),
        (lambda: nn.EmbeddingBag(4, 2)(IDS, tt.tensor([0, 2, 1])), "never fall"),
        (lambda: nn.EmbeddingBag(4, 2)(IDS, tt.tensor([0, 4])), "within the ids"),
        (lambda: nn.ctc_loss(tt.ones(5, 1, 4), IDS[None], [5], [3]), "batch axis comes first"),
        (lambda: nn.ctc_loss(tt.ones(1, 5, 4), IDS[None], [6], [3]), "input length 6 is out"),
        (lambda: nn.ctc_loss(tt.ones(1, 5, 3), IDS[None], [5], [3]), "class 3 is out"),
        (lambda: nn.ctc_loss(tt.ones(1, 5, 4), IDS[None], [5], [3], 2), "without the blank"),
        (lambda: nn.EmbeddingBag(3, 2)(IDS[None]), "id 3 is out of range"),
        (lambda: nn.EmbeddingBag(4, 2)(IDS[None], None, tt.ones(1, 3)), 'only with mode="sum"'),
    ],
)
def test_messages(call, message):
    with pytest.raises(tt.TypedTensorError, match=message):
        call()
