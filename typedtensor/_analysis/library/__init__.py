"""Calls of typedtensor, which are answered by the rules of `_shapes` or by signatures."""
