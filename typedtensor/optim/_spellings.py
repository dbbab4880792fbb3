"""Attaching the advice for `torch.optim`'s names and arguments."""

from functools import partial
from typing import Final

from .._errors.explaining import Calls
from .._errors.training_advice import OPTIM_KEYWORDS, OPTIM_USAGE
from .._tensor.spellings import missing_from

ARGUMENTS: Final = Calls(OPTIM_KEYWORDS, OPTIM_USAGE)
missing_name: Final = partial(missing_from, "typedtensor.optim")
