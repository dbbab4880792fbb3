"""A random function with state does, compiled, what it does plainly, or is refused whole.

`STATEFUL_PROGRAMS=5000 pytest -s` runs more of them, and prints the share that is refused.
"""

import os

import pytest
from support.compiler import no_compiler
from support.stateful import is_followed

from typedtensor._compiler.frontend.effects import Effects
from typedtensor._compiler.frontend.guards import Guards

COUNT = int(os.environ.get("STATEFUL_PROGRAMS", "200"))
pytestmark = pytest.mark.filterwarnings("ignore:.*has been compiled")


def test_compiled_equals_plain_or_is_refused():
    with no_compiler():
        refused = sum(not is_followed(seed) for seed in range(COUNT))
    print(f"{refused} of {COUNT} programs were refused")
    assert refused < COUNT / 8


@pytest.mark.parametrize(("part", "method"), [(Guards, "_fail_if"), (Effects, "_change")])
def test_the_programs_notice_a_missing_guard_or_change(monkeypatch, part, method):
    monkeypatch.setattr(part, method, lambda *arguments: None)
    with no_compiler(), pytest.raises(AssertionError, match="seed"):
        for seed in range(20):
            is_followed(seed)
