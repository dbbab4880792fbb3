"""What a model holds: finding its variables and streams, copying them, and loading into them."""
