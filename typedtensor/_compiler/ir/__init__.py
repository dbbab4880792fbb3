"""What the passes work on: buffers, views, expressions and kernels."""
