"""Tensor types at run time, and the types in which annotations do arithmetic on sizes."""
