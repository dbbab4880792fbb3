"""The compiler: from a recorded graph to fused C.

`frontend` chooses a plan for a call, or records one. The `passes` turn its graph into the kernels
of `ir`. Then `cpu` writes, builds and runs their C, or `cuda` does the three for a card.
"""
