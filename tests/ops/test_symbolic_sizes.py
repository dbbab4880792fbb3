"""The dimension algebra, and rules on symbolic sizes, against arithmetic on integers."""

import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import typedtensor as tt
from typedtensor._shapes.dims import UNKNOWN, differ, exact_quotient, substitute, symbol
from typedtensor._shapes.indexing import Span, length
from typedtensor._shapes.spec import RULES, Spec

B, T, D = symbol("B"), symbol("T"), symbol("D")
SYMBOLS = {"B": B, "T": T, "D": D}
OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv]

expressions = st.recursive(
    st.sampled_from(list(SYMBOLS)) | st.integers(-6, 12),
    lambda inner: st.tuples(st.sampled_from(OPERATORS), inner, inner),
    max_leaves=8,
)
bindings = st.fixed_dictionaries(dict.fromkeys(SYMBOLS, st.integers(0, 40)))
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def evaluate(expression, values):
    if isinstance(expression, tuple):
        function, left, right = expression
        return function(evaluate(left, values), evaluate(right, values))
    return values.get(expression, expression)


def defined(expression, values):
    try:
        return evaluate(expression, values)
    except (ZeroDivisionError, tt.ShapeError):
        assume(False)


def at(dim, values):
    return substitute(dim, lambda variable: values[variable.name])


@seeded
@given(expressions, bindings)
def test_the_normal_form_and_its_text_have_the_expressions_value(expression, values):
    expected = defined(expression, values)
    dim = evaluate(expression, SYMBOLS)
    assert at(dim, values) == expected
    assert eval(str(dim), dict(values)) == expected


@seeded
@given(expressions, expressions, expressions)
def test_the_laws_of_a_ring_hold_by_equality(x, y, z):
    a, b, c = (defined(expression, SYMBOLS) for expression in (x, y, z))
    assert (a + b, a * b, a - a) == (b + a, b * a, 0)
    assert ((a + b) + c, (a * b) * c, a * (b + c)) == (a + (b + c), a * (b * c), a * b + a * c)
    assert hash(a * (b + c)) == hash(c * a + b * a)
    assert not differ(a * (b + c), c * a + b * a)
    assert differ(a, a + 1)
    if b != 0:
        assert exact_quotient(a * b, b) == (a * b) // b == a


@pytest.mark.parametrize("function", OPERATORS)
def test_unknown_absorbs_and_fits(function):
    for known in (3, B):
        assert function(known, UNKNOWN) is function(UNKNOWN, known) is UNKNOWN
        assert not differ(known, UNKNOWN)


bounds = st.none() | st.integers(-6, 6) | st.sampled_from([B, -B, B + 1, T - 1, T, T + 2, 2 * T])


@seeded
@given(bounds, bounds, st.sampled_from([None, 1, 2, 3, -1, -2]), st.integers(20, 30))
def test_a_symbolic_slice_is_as_long_as_pythons_where_its_bounds_are_in_order(start, stop, step, t):
    values = {"B": 9, "T": t}
    expected = len(range(t)[at(start, values) : at(stop, values) : step])
    found = at(length(Span(start, stop, step), T), values)
    assert found == expected or (expected == 0 and found < 0)


def f32(*shape):
    return Spec(shape, "f32")


def ids(*shape):
    return Spec(shape, "i64")


X, WHOLE = f32(B, T, D), Span()


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("index", (X, (-1,)), f32(T, D)),
        ("index", (X, (WHOLE, Span(1))), f32(B, T - 1, D)),
        ("index", (X, (WHOLE, Span(None, -1))), f32(B, T - 1, D)),
        ("index", (X, (..., Span(None, None, 2))), f32(B, T, (D + 1) // 2)),
        ("index", (X, (..., Span(None, D // 2))), f32(B, T, D // 2)),
        ("index", (X, (WHOLE, T - 1, None)), f32(B, 1, D)),
        ("index", (f32(64, D), (Span(None, T),)), f32(T, D)),
        ("index", (f32(64, D), (Span(B, B + T),)), f32(T, D)),
        ("index", (f32(64, D), (Span(None, UNKNOWN),)), f32(UNKNOWN, D)),
        ("index", (f32(64, D), (ids(B, T),)), f32(B, T, D)),
        ("index", (X, (ids(B), ids(B))), f32(B, D)),
        ("index", (X, (Spec((B, T), "bool_"),)), f32(UNKNOWN, D)),
        ("__iter__", (X,), f32(T, D)),
        ("concat", ((f32(B, 1, D), X), 1), f32(B, T + 1, D)),
        ("concat", ((f32(B, D // 2), f32(B, D // 2)), -1), f32(B, 2 * (D // 2))),
        ("concat", ((X, ...), 1), f32(B, UNKNOWN, D)),
        ("stack", ((X, X), -1), f32(B, T, D, 2)),
        ("stack", ((X, ...),), f32(UNKNOWN, B, T, D)),
        ("split", (f32(B, 3 * D), D, 1), (f32(B, D),) * 3),
        ("split", (f32(B, D), D // 2, 1), (f32(B, D // 2),) * 2),
        ("split", (f32(B, D + 1), (D, 1), 1), (f32(B, D), f32(B, 1))),
        ("split", (X, 1), (f32(1, T, D), ...)),
        ("split", (X, 4), (f32(UNKNOWN, T, D), ...)),
        ("chunk", (f32(B, 4 * D), 2, -1), (f32(B, 2 * D),) * 2),
        ("pad", (X, (0, 0, 1, B)), f32(B, T + B + 1, D)),
        ("with_slice", (X, f32(B, 1, D), 1, UNKNOWN), X),
        ("topk", (X, 5), (f32(B, T, 5), ids(B, T, 5))),
        ("categorical", (X,), ids(B, T)),
        ("einsum", ("...d,ed->...e", X, f32(7, D)), f32(B, T, 7)),
        ("rearrange", (X, "b t d -> t (b d)"), f32(T, B * D)),
    ],
)
def test_rules_keep_symbols(name, arguments, expected):
    assert RULES[name](*arguments) == expected


def test_rearrange_splits_a_symbolic_axis():
    split = RULES["rearrange"](X, "b t (h d) -> b h t d", h=8)
    assert split == f32(B, 8, T, D // 8)
    assert RULES["rearrange"](split, "b h t d -> b t (h d)") == X


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("index", (X, (WHOLE, T)), "index T is out of range for axis 1"),
        ("index", (X, (Spec((T,), "bool_"),)), r"needs a mask of shape \[B\] but gets \[T\]"),
        ("concat", ((f32(B, 32), f32(T, 32)), 1), "B is not T; axis=0 would fit"),
        ("split", (X, (1, D), -1), r"add up to D \+ 1, not D"),
        ("with_slice", (X, f32(B, T, D), 1, 1), "does not fit"),
        ("topk", (X, D + 1), "needs k from 0 to D"),
        ("einsum", ("bqd,bdk->bqk", X, X), r"d is D in \[B, T, D\] but T in \[B, T, D\]"),
    ],
)
def test_rules_refuse_what_no_size_could_make_right(name, arguments, message):
    with pytest.raises((tt.ShapeError, IndexError), match=message):
        RULES[name](*arguments)
