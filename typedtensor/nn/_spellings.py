"""Attaching the advice for `torch.nn`'s names and arguments."""

from functools import partial
from typing import Final

from .._errors.explaining import Calls
from .._errors.training_advice import NN_KEYWORDS, NN_USAGE
from .._tensor.spellings import missing_from

ARGUMENTS: Final = Calls(NN_KEYWORDS, NN_USAGE)
missing_name: Final = partial(missing_from, "typedtensor.nn")
missing_initializer: Final = partial(missing_from, "typedtensor.nn.init")
