"""From a graph of ops to kernels in order, with their buffers placed."""
