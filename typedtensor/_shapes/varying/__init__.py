"""Sizes that vary from one call of a compiled function to the next.

The dimension algebra describes every call at once, and may answer "unknown". A `Size` belongs to
one recording: it answers each question as the recorded call would, and notes a guard, so that the
plan serves exactly the calls that would get the same answers.
"""

from .ranges import Positions, Range, clamped, extent, sliced, span
from .size import Integer, Size, Variables
from .using import Table, at_most, divided, factor, identical, now, sizes_in, typical, varies
from .variables import Stage

__all__ = [
    "Integer",
    "Positions",
    "Range",
    "Size",
    "Stage",
    "Table",
    "Variables",
    "at_most",
    "clamped",
    "divided",
    "extent",
    "factor",
    "identical",
    "now",
    "sizes_in",
    "sliced",
    "span",
    "typical",
    "varies",
]
