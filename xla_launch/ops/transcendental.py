"""Exponentials, logarithms and trigonometry, within a few units in the last place of NumPy's."""

from __future__ import annotations

import numpy as np

from xla_launch.ops.elementwise import Elementwise, register_ufunc


class Transcendental(Elementwise):
    kinds = "f"
    float_events = True
    element_cost = 2.0


@register_ufunc
class Exp(Transcendental):
    host = np.exp
    primitive = "exp"


@register_ufunc
class Exp2(Transcendental):
    host = np.exp2
    primitive = "exp2"


@register_ufunc
class Expm1(Transcendental):
    host = np.expm1
    primitive = "expm1"


@register_ufunc
class Log(Transcendental):
    host = np.log
    primitive = "log"
    spreads = (0,)


@register_ufunc
class Log1P(Transcendental):
    host = np.log1p
    primitive = "log1p"
    spreads = (0,)


@register_ufunc
class Sin(Transcendental):
    host = np.sin
    primitive = "sin"
    spreads = (0,)


@register_ufunc
class Cos(Transcendental):
    host = np.cos
    primitive = "cos"
    spreads = (0,)


@register_ufunc
class Tan(Transcendental):
    host = np.tan
    primitive = "tan"
    spreads = (0,)


@register_ufunc
class Sinh(Transcendental):
    host = np.sinh
    primitive = "sinh"
    spreads = (0,)


@register_ufunc
class Cosh(Transcendental):
    host = np.cosh
    primitive = "cosh"
    spreads = (0,)


@register_ufunc
class Tanh(Transcendental):
    host = np.tanh
    primitive = "tanh"


@register_ufunc
class Arcsin(Transcendental):
    host = np.arcsin
    primitive = "asin"
    spreads = (0,)


@register_ufunc
class Arccos(Transcendental):
    host = np.arccos
    primitive = "acos"
    spreads = (0,)


@register_ufunc
class Arctan(Transcendental):
    host = np.arctan
    primitive = "atan"


@register_ufunc
class Arcsinh(Transcendental):
    host = np.arcsinh
    primitive = "asinh"
    spreads = (0,)


@register_ufunc
class Arccosh(Transcendental):
    host = np.arccosh
    primitive = "acosh"
    spreads = (0,)


@register_ufunc
class Arctanh(Transcendental):
    host = np.arctanh
    primitive = "atanh"
    spreads = (0,)


@register_ufunc
class Arctan2(Transcendental):
    host = np.arctan2
    primitive = "atan2"


@register_ufunc
class Cbrt(Transcendental):
    host = np.cbrt
    primitive = "cbrt"
    spreads = (0,)


@register_ufunc
class Power(Transcendental):
    host = np.power
    primitive = "pow"
