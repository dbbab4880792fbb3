"""Reaching the scripts in examples/ from a test."""

import importlib.util
import sys
from functools import cache
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


@cache
def example(name):
    """The script as a module."""
    spec = importlib.util.spec_from_file_location(f"example_{name}", EXAMPLES / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    example(name).main()
