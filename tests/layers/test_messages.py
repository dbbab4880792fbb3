"""The errors of the layers, word for word, from the pairs of code and error in `messages.txt`."""

from pathlib import Path

import pytest

import typedtensor as tt

PAIRS = [
    block.strip().split("\n")
    for block in Path(__file__).with_name("messages.txt").read_text().split("\n\n")
]


@pytest.mark.parametrize(("code", "message"), PAIRS, ids=[code for code, _ in PAIRS])
def test_message(code, message):
    with pytest.raises((tt.TypedTensorError, IndexError)) as caught:
        eval(code, {"tt": tt, **{name: getattr(tt, name) for name in tt.__all__}})
    assert f"{caught.typename}: {caught.value}" == message
