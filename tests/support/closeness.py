"""The one way in which the tests compare numbers."""

import numpy as np

import typedtensor as tt

# What two orders of the same sums may differ by.
ROUNDING = {tt.f64: 1e-10, tt.f32: 2e-4, tt.f16: 1e-2, tt.bf16: 6e-2}


def assert_close(found, expected, tolerance=None, label="", *, scaled=False):
    """Equal shapes, integers, masks and non-finite values, and the other floats close.

    Each side is a tensor of ours or of PyTorch's, an array or nested lists. Two tensors of ours
    must have one dtype. `tolerance` is both relative and absolute. With `scaled`, the absolute
    part grows with the largest element, as the error of a sum does. Without a `tolerance`, the
    comparison is scaled and allows the `ROUNDING` of `found`'s dtype.
    """
    __tracebackhide__ = True
    if isinstance(found, tt.Tensor) and isinstance(expected, tt.Tensor):
        assert found.dtype is expected.dtype, label
    ours, theirs = _array(found), _array(expected)
    assert ours.shape == theirs.shape, label
    if ours.dtype.kind in "iub" and theirs.dtype.kind in "iub":
        np.testing.assert_array_equal(ours, theirs, err_msg=label)
        return
    if tolerance is None:
        tolerance, scaled = ROUNDING[found.dtype], True
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1.0) if scaled else 1.0
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, err_msg=label)


def assert_same_state(found, expected, tolerance=1e-5):
    """`assert_close` on each entry of two modules or optimizers, ours or PyTorch's."""
    ours, theirs = found.state_dict(), expected.state_dict()
    assert list(ours) == list(theirs)
    for name, tensor in ours.items():
        assert tensor.numpy().dtype == theirs[name].numpy().dtype, name
        assert_close(tensor, theirs[name], tolerance, name)


def _array(data):
    return data.detach().numpy() if hasattr(data, "detach") else np.asarray(data)
