"""From the name that a user gives to a device."""

import re

from .._errors import DeviceError
from .device import CPU, Device


def get_device(name: str | None) -> Device:
    """The device that a user named."""
    if name is None or name == CPU.name:
        return CPU
    if isinstance(name, str) and (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        from .cuda import find_card

        return find_card(int(match[1] or 0))
    raise DeviceError(f'there is no device {name!r}; use "cpu", "cuda" or a card such as "cuda:1"')
