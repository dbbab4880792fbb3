"""How many shape mistakes the checker finds in models that were not written for it."""
