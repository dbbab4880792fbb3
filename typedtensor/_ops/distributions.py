"""The ops of distributions. Each takes all the parameters, so any one of them may own the tape."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import ConfigError
from .._shapes import distributions as rules
from .._shapes.gathering import Refusal
from .._shapes.linalg import squares
from .._shapes.spec import Spec
from .base import Composite, Value, scalar
from .diagonals import Diagonal
from .functions import Abs
from .gathering import forbid
from .laws import Faults, Law


def _made(law: type[Law], parameters: Sequence[Value], rank: int) -> Law:
    """The law, with the parameters' batches at one rank so that each may enlarge the others."""
    own = rules.OWN_AXES.get(law.name, (0,) * len(parameters))
    missing = [rank + axes - len(x.shape) for x, axes in zip(parameters, own, strict=True)]
    return law(*(x.reshape(*[1] * n, *x.shape) for x, n in zip(parameters, missing, strict=True)))


def _refuse(op: str, faults: Faults) -> None:
    for need, mask in faults.items():
        forbid(mask, Refusal(ConfigError, f"{op} needs {need}"))


class OnLaw(Composite):
    name: str
    law: type[Law]

    def family(self, parameters: Sequence[Spec | Value]) -> rules.Family:
        specs = [x.spec if isinstance(x, Value) else x for x in parameters]
        return rules.family(self.law.name, specs)

    def made(self, parameters: Sequence[Value]) -> Law:
        return _made(self.law, parameters, len(self.family(parameters).batch))


class Validate(OnLaw):
    """Raises for parameters that are out of range. Its result is zero."""

    def infer(self, *parameters: Spec) -> Spec:
        return Spec((), "i64")

    def expand(self, *parameters: Value) -> Value:
        _refuse(self.name, self.made(parameters).invalid())
        return scalar(0, "i64", parameters[0].device)


class NeedSymmetric(Composite):
    """Raises for a matrix that rounding cannot have made from a symmetric one. It gives zero."""

    name: str

    def infer(self, x: Spec) -> Spec:
        squares(self.name, x)
        return Spec((), "i64")

    def expand(self, x: Value) -> Value:
        sizes = Abs()(Diagonal()(x))
        bound = sizes.reshape(*sizes.shape, 1) * sizes.reshape(*x.shape[:-2], 1, x.shape[-1])
        _refuse(self.name, {"a symmetric matrix": (x - x.mT) ** 2 > bound * 2.0**-14})
        return scalar(0, "i64", x.device)


class Moment(OnLaw):
    """What the law's method `which` gives."""

    which: str

    def infer(self, *parameters: Spec) -> Spec:
        return rules.statistic(self.family(parameters), self.which)

    def expand(self, *parameters: Value) -> Value:
        result: Value = getattr(self.made(parameters), self.which)()
        return result.broadcast_to(*self.result_shape(*parameters))


class Spread(OnLaw):
    """One parameter, over the whole batch."""

    position: int
    widens = False

    def infer(self, *parameters: Spec) -> Spec:
        return rules.moment(self.family(parameters))

    def expand(self, *parameters: Value) -> Value:
        return parameters[self.position].broadcast_to(*self.result_shape(*parameters))


class LogProb(OnLaw):
    validates: bool

    def infer(self, x: Spec, *parameters: Spec) -> Spec:
        return rules.log_prob(self.family(parameters), x)

    def expand(self, x: Value, *parameters: Value) -> Value:
        batch = self.result_shape(x, *parameters)
        law = _made(self.law, parameters, len(batch))
        x = x.broadcast_to(*batch, *x.shape[-1:] * len(self.family(parameters).event))
        if self.validates:
            _refuse(self.name, law.outside(x))
        return law.log_prob(x)


class KLDivergence(OnLaw):
    """Its inputs are the parameters of `law`, and then as many of `other`."""

    other: type[Law]

    def infer(self, *parameters: Spec) -> Spec:
        half = len(parameters) // 2
        theirs = rules.family(self.other.name, parameters[half:])
        return rules.kl_divergence(self.family(parameters[:half]), theirs)

    def expand(self, *parameters: Value) -> Value:
        half, batch = len(parameters) // 2, self.result_shape(*parameters)
        theirs = _made(self.other, parameters[half:], len(batch))
        return (
            _made(self.law, parameters[:half], len(batch)).divergence(theirs).broadcast_to(*batch)
        )


class Blank(OnLaw):
    """A mask that has the shape of the noise for a sample, and no other use."""

    sample_shape: tuple[int, ...]
    widens = False

    def infer(self, *parameters: Spec) -> Spec:
        return Spec((*self.sample_shape, *rules.moment(self.family(parameters)).shape), "bool_")

    def expand(self, *parameters: Value) -> Value:
        blank = scalar(False, "bool_", parameters[0].device)
        return blank.broadcast_to(*self.result_shape(*parameters))


class Drawn(OnLaw):
    """Its inputs are `count` tensors of noise, and then the parameters."""

    count: int

    def infer(self, *inputs: Spec) -> Spec:
        return Spec(inputs[0].shape, self.family(inputs[self.count :]).dtype)

    def expand(self, *inputs: Value) -> Value:
        return self.made(inputs[self.count :]).drawn(*inputs[: self.count])
