"""Shapes in editors and notebooks. One engine, in a process of its own, serves them all."""
