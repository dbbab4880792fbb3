"""What the layers' rules share: checks of settings that are sizes, and words for messages."""

from .._errors import ConfigError, ShapeError
from .dims import Dim, Polynomial, Unknown
from .varying import Size


def layer_of(rule: str) -> str:
    """The class in a name such as `Conv2d.forward`. A function's name stays as it is."""
    return rule.partition(".")[0]


def count_of_channels(count: Dim) -> str:
    return "1 channel" if count == 1 else f"{count} channels"


def need_size(op: str, name: str, size: object, least: int = 1) -> Dim:
    """A setting that is a size."""
    if isinstance(size, Polynomial | Unknown):
        return size
    if isinstance(size, int) and (type(size) is int or isinstance(size, Size)) and size >= least:
        return size
    raise ConfigError(f"{op} needs `{name}` to be an integer of at least {least} but gets {size!r}")


def need_multiple(op: str, total: Dim, what: str, parts: Dim, into: str) -> None:
    if isinstance(total, int) and isinstance(parts, int) and total % parts:
        raise ShapeError(
            f"{op} cannot divide {total} {what} among {parts} {into}; "
            f"the number of {into} must be a divisor of {total}"
        )
