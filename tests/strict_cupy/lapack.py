"""CuPy's linear algebra and special functions."""

from contextlib import contextmanager

import numpy as np
import scipy.linalg
import scipy.special

from .arrays import _computed, _new, _quietly, ufunc
from .runtime import LOG

_MODES = ["ignore"]


@contextmanager
def errstate(*, linalg):
    _MODES.append(linalg)
    try:
        yield
    finally:
        _MODES.pop()


def _routine(function, count=1, batched=True):
    """It takes `count` arrays, whose batches do not broadcast."""

    def routine(*args, **options):
        hosts = [_computed(x) for x in args[:count]]
        assert len({x.shape[:-2] for x in hosts}) == 1 and (batched or hosts[0].ndim == 2)
        LOG["read"] += _MODES[-1] == "raise"
        try:
            result = _quietly(function, *hosts, *args[count:], **options)
        except np.linalg.LinAlgError:
            assert _MODES[-1] == "raise", "CuPy would give an invalid result"
            raise
        return tuple(map(_new, result)) if isinstance(result, tuple) else _new(result)

    return routine


LINALG = {
    "solve": _routine(np.linalg.solve, 2),
    **{
        name: _routine(getattr(np.linalg, name))
        for name in ("cholesky", "det", "eigh", "eigvalsh", "inv", "qr", "slogdet", "svd")
    },
}
SCIPY_LINALG = {
    "expm": _routine(scipy.linalg.expm, batched=False),
    "solve_triangular": _routine(scipy.linalg.solve_triangular, 2, batched=False),
}
_SPECIAL = "digamma erf erfc erfcx erfinv gammainc gammaincc gammaincinv gammaln i0 i0e i1 i1e zeta"
SPECIAL = {name: ufunc(getattr(scipy.special, name)) for name in _SPECIAL.split()}
NAMES = {
    "eye": lambda N, dtype=float: _new(np.eye(N, dtype=dtype)),
    "tril": lambda m, k=0: _new(np.tril(_computed(m), k)),
    "triu": lambda m, k=0: _new(np.triu(_computed(m), k)),
}
