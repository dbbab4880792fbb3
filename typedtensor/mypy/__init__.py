"""The mypy plugin. Turn it on with `plugins = typedtensor.mypy`, beside `allow_redefinition`."""

import re

from mypy.plugin import Plugin

__all__ = ["plugin"]

_OLDEST = (2, 3)


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise SystemExit(
            f"typedtensor's plugin needs mypy {_OLDEST[0]}.{_OLDEST[1]} or newer but this is "
            f"{version}; run `pip install --upgrade mypy`"
        )
    from ._plugin import TensorPlugin

    return TensorPlugin
