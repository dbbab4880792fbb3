"""The mypy plugin. Turn it on with `plugins = typedtensor.mypy`, beside `allow_redefinition`."""

import re

from mypy.plugin import Plugin

from ._faults import described

__all__ = ["plugin"]

_OLDEST = (2, 3)


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise SystemExit(
            f"typedtensor's plugin needs mypy {_OLDEST[0]}.{_OLDEST[1]} or newer but this is "
            f"{version}; run `pip install --upgrade mypy`"
        )
    try:
        from ._plugin import TensorPlugin
    except (ImportError, AttributeError, TypeError) as fault:  # It does not fit this mypy.
        raise SystemExit(described(fault)) from None
    return TensorPlugin


def lenient_plugin(version: str) -> type[Plugin]:
    """That of `typedtensor check`, for code that was not written with mypy in mind."""
    return type("LenientPlugin", (plugin(version),), {"is_lenient": True})
