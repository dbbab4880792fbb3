"""The ops in ONNX's operators, a file to a family.

Each primitive that can be exported has a form. A composite has one only where ONNX has an operator
for it, or where its expansion needs fixed sizes. The results are ours, also for NaN and ties.
"""

from . import control, elementwise, images, indexing, layers, layout, recurrence, reductions
from .table import FORMS

__all__ = [
    "FORMS",
    "control",
    "elementwise",
    "images",
    "indexing",
    "layers",
    "layout",
    "recurrence",
    "reductions",
]
