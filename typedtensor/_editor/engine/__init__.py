"""What runs in the engine's process. It reads the user's code, and never runs it."""
