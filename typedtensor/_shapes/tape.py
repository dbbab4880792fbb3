"""Rules of the tape that can be checked from types alone."""

from functools import cache

from .._errors import ShapeError, TapeError
from .spec import Spec


def backward(loss: Spec | None, owns_tape: bool | None) -> None:
    """Either argument is `None` where a type checker does not know it."""
    if loss is not None and loss.shape:
        raise ShapeError(
            f"backward needs a scalar but gets {loss}; reduce it with `.mean()` or `.sum()`"
        )
    need_tape("backward", owns_tape)


def need_tape(op: str, owns_tape: bool | None) -> None:
    if owns_tape is False:
        raise no_tape(op, "NoTape")


def no_tape(op: str, found: str) -> TapeError:
    return TapeError(
        f"{op} needs a tensor that owns a tape but gets {found}; "
        "call `.trace()` on the input, and do not `.detach()` on the way"
    )


def cut_error(lost: object, subject: str = "this tensor") -> TapeError:
    return TapeError(
        f"{subject} depends on {lost or 'a parameter'} but was computed without a tape, so that "
        "gradient would be lost; use `.trace()` or `.tape_like(x)` on an earlier input to learn "
        "through it, or `.detach()` on it if you mean to drop the gradient"
    )


@cache
def starts_afresh(rule: str) -> bool:
    """Whether the function with this rule gives `NoTape`, whatever its tensors have."""
    makers = ("parameter", "buffer", "Path.", "Entry.")
    return rule.endswith("_like") or rule.startswith(makers)
