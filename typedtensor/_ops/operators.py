"""Which op each operator of `Value` stands for.

Ops are written with values, so `base` cannot import them. It declares `BASIC`, and this fills it.
"""

from . import arithmetic, counting, layout, products, recipes, reductions, transfer
from .base import BASIC


def install() -> None:
    BASIC.add, BASIC.subtract = arithmetic.Add(), arithmetic.Subtract()
    BASIC.multiply, BASIC.divide = arithmetic.Multiply(), arithmetic.Divide()
    BASIC.power, BASIC.constant_power = arithmetic.Power(), arithmetic.ConstantPower
    BASIC.negate, BASIC.invert = arithmetic.Negate(), arithmetic.Invert()
    BASIC.compare, BASIC.logical = arithmetic.Compare, arithmetic.Logical
    BASIC.where, BASIC.mask = arithmetic.Where(), arithmetic.Mask()
    BASIC.cast, BASIC.transfer = arithmetic.Cast, transfer.Transfer
    BASIC.reshape, BASIC.permute = layout.Reshape, layout.Permute
    BASIC.broadcast_to = layout.BroadcastTo
    BASIC.sum, BASIC.matmul = reductions.Sum, products.MatMul()
    BASIC.size, BASIC.by_recipe = counting.size_value, recipes.result
