"""`%load_ext typedtensor`: each cell is checked before it runs, against the live values."""
