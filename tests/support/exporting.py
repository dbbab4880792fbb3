"""Exporting a function, and running the file in ONNX Runtime."""

import ctypes

import numpy as np
import pytest

import typedtensor as tt
from typedtensor._devices.dtypes import bf16
from typedtensor._onnx.tracing.arguments import leaves

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(4)

NOT_IMPLEMENTED = onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented
_BFLOAT16 = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))


def tensors_in(tree):
    return [leaf for _, leaf in leaves(tree, "") if isinstance(leaf, tt.Tensor)]


class Exported:
    """The file has passed ONNX's full check."""

    def __init__(self, folder, function, *examples, **named):
        self.path, self.function = folder / "model.onnx", function
        tt.export_onnx(self.path, function, *examples, **named)
        onnx.checker.check_model(self.path, full_check=True)
        self.graph = onnx.load(self.path, load_external_data=False).graph
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        self.inputs, self.outputs = _shapes(self.graph.input), _shapes(self.graph.output)
        self.weights = {tensor.name for tensor in self.graph.initializer}
        self.operators = [node.op_type for node in self.graph.node]

    def __call__(self, *examples):
        values = [_given(x) for x in tensors_in(examples)]
        feeds = dict(zip(self.inputs, values, strict=True))
        return [_taken(y) for y in self.session.run_with_ort_values(None, feeds)]

    def agrees(self, *examples, tolerance=1e-4, **named):
        wanted = tensors_in(self.function(*examples, **named))
        assert_same(self(examples, named), wanted, tolerance)


def assert_same(found, wanted, tolerance, note=""):
    for array, tensor in zip(found, wanted, strict=True):
        data = tensor.detach().data()
        assert (array.dtype, array.shape) == (data.dtype, data.shape), note
        if data.dtype.kind in "iub":
            np.testing.assert_array_equal(array, data, err_msg=note)
        else:
            pair = array.astype(np.float64), data.astype(np.float64)
            np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=note)


def _shapes(values):
    return {
        value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in values
    }


def _given(tensor):
    array = np.array(tensor.data(), order="C")
    if tensor.dtype is not bf16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = array.view(np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _taken(value):
    """ONNX Runtime makes no NumPy array of bf16."""
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy().copy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, _BFLOAT16).reshape(value.shape())
