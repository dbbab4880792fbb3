"""Annotations: reading them, matching values against them, and making values from them."""
