"""From a call and its arguments to the type of its result."""
