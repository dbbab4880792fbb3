"""Functions that take functions: control flow, `recompute`, `vmap` and derivatives."""
