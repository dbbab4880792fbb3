"""The check of a number that a user gives as a setting."""

import math
import numbers

from .._errors import ConfigError


def need_number(
    owner: str, name: str, value: object, low: float = -math.inf, high: float = math.inf
) -> float:
    """`value` as a finite float from `low` to `high`, both included."""
    number = math.nan
    if type(value) is float or (isinstance(value, numbers.Real) and not isinstance(value, bool)):
        try:
            number = float(value)
        except OverflowError:
            value = math.inf
    if not math.isfinite(number):
        raise ConfigError(f"{owner} needs a finite number for `{name}` but gets {value!r}")
    if not low <= number <= high:
        span = f"of {low:g} or more" if high == math.inf else f"in [{low:g}, {high:g}]"
        raise ConfigError(f"{owner} needs `{name}` {span} but gets {value}")
    return number


def need_count(owner: str, name: str, value: object, low: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise ConfigError(f"{owner} needs an integer `{name}` of {low} or more but gets {value!r}")
    return int(value)


def need_flag(owner: str, name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{owner} needs true or false for `{name}` but gets {value!r}")
    return value
