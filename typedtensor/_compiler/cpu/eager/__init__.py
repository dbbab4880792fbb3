"""Large eager ops as plans of their own. Each function declines where C cannot be built."""

from ..toolchain import thread_count as thread_count
from .formulas import update as update
from .ops import gradients as gradients
from .ops import run as run
from .plans import has_compiler as has_compiler
