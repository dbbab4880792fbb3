"""A shape rule restates the defaults of its public function, so the two must agree."""

import inspect
from functools import reduce

import pytest

import typedtensor as tt
from typedtensor._shapes.spec import RULES

PACKAGES = [x for x in (getattr(tt, name) for name in tt.__all__) if inspect.ismodule(x)]
HOMES = [tt, tt.Tensor, tt.Graph, *PACKAGES]
# These share a rule with a function that has the argument.
NOT_TAKEN = {"rms_norm": "bias", "avg_pool": "dilation", "AvgPool": "dilation"}


def functions(name):
    # A rule such as `linalg.diagonal` takes the place of `diagonal` in its package.
    homes = [x for x in HOMES if f"{x.__name__.removeprefix('typedtensor.')}.{name}" not in RULES]
    found = (reduce(lambda x, part: getattr(x, part, None), name.split("."), at) for at in homes)
    # `Tensor.zeros` and its kin take everything from the type.
    return [f for f in found if inspect.isfunction(f)]


def disagreements(name, rule, function):
    theirs = inspect.signature(function).parameters
    for key, ours in inspect.signature(rule).parameters.items():
        if ours.default is ours.empty:
            continue
        if key not in theirs:
            if not any(name.startswith(start) and key == x for start, x in NOT_TAKEN.items()):
                yield f"{name} has no `{key}`"
        elif as_rules_see_it(key, theirs[key].default) != ours.default:
            yield f"{name}: `{key}` is {theirs[key].default!r}, but {ours.default!r} in its rule"


def as_rules_see_it(key, default):
    """To a rule a dtype is its name, and `None` would be a dtype that is not known."""
    if key == "dtype":
        return "default" if default is None else default.__name__
    return default


@pytest.mark.parametrize("name", RULES)
def test_a_rule_has_the_defaults_of_its_function(name):
    rule, public = RULES[name], functions(name)
    assert [text for f in public for text in disagreements(name, rule, f)] == []
    if not public:  # It is an operator's, or a property's.
        assert all(x.default is x.empty for x in inspect.signature(rule).parameters.values())


def test_a_changed_default_or_name_is_noticed():
    assert list(disagreements("gather", RULES["gather"], lambda x, index, axis=0: x))
    assert list(disagreements("gather", RULES["gather"], lambda x, index, dim=-1: x))
