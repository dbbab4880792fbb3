"""Attaching the advice for `torch.optim`'s names and arguments."""

from functools import partial
from typing import Final

from .._shapes.training_advice import OPTIM_KEYWORDS, OPTIM_USAGE
from .._tensor.explaining import Calls
from .._tensor.spellings import missing_from

ARGUMENTS: Final = Calls(OPTIM_KEYWORDS, OPTIM_USAGE)
missing_name: Final = partial(missing_from, "typedtensor.optim")
