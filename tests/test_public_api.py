"""What is public is promised, so a change to it must be seen."""

import difflib

import pytest
from support.public_api import PINNED, listing

import typedtensor as tt


def changes():
    pinned = PINNED.read_text("utf-8").splitlines()
    return list(difflib.unified_diff(pinned, listing().splitlines(), "pinned", "now", lineterm=""))


def test_the_public_names_and_signatures_are_as_pinned():
    if found := changes():
        pytest.fail("\n".join([*found, "If this is meant, run `make api`."]), pytrace=False)


def test_a_changed_default_a_new_method_and_a_lost_name_are_seen(monkeypatch):
    monkeypatch.setattr(tt.optim.step_decay, "__defaults__", (0.5,))
    monkeypatch.setattr(tt.nn.Module, "extra", lambda self, x: x, raising=False)
    monkeypatch.setattr(tt, "__all__", [name for name in tt.__all__ if name != "seed"])
    found = changes()
    assert "+def tt.optim.step_decay(lr, every, factor=0.5)" in found
    assert "+    extra(x)" in found
    assert any(line.startswith("-def tt.seed(") for line in found)
