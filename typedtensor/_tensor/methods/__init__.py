"""The families of methods and functions that `Tensor` is put together from."""
