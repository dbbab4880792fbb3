"""The tutorial passes the checker, and each mistake in it gets the report that it quotes."""

import re
import subprocess
import sys

import pytest
from support.examples import EXAMPLES

pytest.importorskip("mypy")

MISTAKES = [
    (".astype(tt.i64)\n", ".astype(tt.i64)\npoints - labels.astype(tt.f32)\n"),
    ("nn.Linear(cfg.width, cfg.classes)", "nn.Linear(cfg.classes, cfg.width)"),
    ("model(x.trace())", "model(x)"),
    ("x.mean(axis=0)", "x.mean(axis=1)"),
]


def test_the_tutorial_quotes_the_checker(tmp_path):
    page = (EXAMPLES.parent / "docs" / "tutorial.md").read_text("utf-8")
    source = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    (tmp_path / "right.py").write_text(source, "utf-8")
    for number, (right, wrong) in enumerate(MISTAKES):
        assert source.count(right) == 1
        (tmp_path / f"wrong{number}.py").write_text(source.replace(right, wrong), "utf-8")
    command = [sys.executable, "-m", "typedtensor", "check", "."]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    reports = sorted(re.findall(r"^(\w+)\.py:\d+: (error: .*)", said, re.MULTILINE))
    quoted = re.findall(r"^error: .*", page, re.MULTILINE)

    def without_lines(text):
        return re.sub(r"line \d+", "line", text)

    assert [(name, without_lines(text)) for name, text in reports] == [
        (f"wrong{number}", without_lines(text)) for number, text in enumerate(quoted)
    ], said
