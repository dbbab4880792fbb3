"""Attaching the advice for `torch.nn`'s names and arguments."""

from functools import partial
from typing import Final

from .._shapes.training_advice import NN_KEYWORDS, NN_USAGE
from .._tensor.explaining import Calls
from .._tensor.spellings import missing_from

ARGUMENTS: Final = Calls(NN_KEYWORDS, NN_USAGE)
missing_name: Final = partial(missing_from, "typedtensor.nn")
missing_initializer: Final = partial(missing_from, "typedtensor.nn.init")
