"""Python's own operators, containers and functions, and the few of NumPy's that give sizes."""
