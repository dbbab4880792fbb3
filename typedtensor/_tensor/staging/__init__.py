"""Running later: lazy graphs, and the recordings that `compile` makes."""
