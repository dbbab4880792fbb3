"""The compiler: from a recorded graph to fused C.

`function` chooses a `plan` or records one. For its `program`, `simplify` rewrites the graph,
`lowering` turns it into kernels, `schedule` merges them and `memory` places their buffers. Then
`emit` writes C, `toolchain` builds it and `host` runs it; or `cuda` does the three for a card.
"""
