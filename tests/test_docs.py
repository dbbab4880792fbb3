"""Every Python block of the README and the manual runs, a page's blocks in order as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def script_of(page):
    """The page with all but its Python blocks blanked, so that line numbers stay the page's."""
    lines, indent = [], None
    for line in page.splitlines():
        if indent is not None and line.strip() == "```":
            indent = None
        lines.append("" if indent is None else line[indent:])
        if opening := re.fullmatch(r"( *)```python\s*", line):
            indent = len(opening[1])
    return "\n".join(lines)


def run(page, folder):
    """Run in a process of its own: a page may define ops, or set things, as a user's script can."""
    (folder / "page.py").write_text(script_of(page), "utf-8")
    command = [sys.executable, "-W", "error", "page.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def name_of(path):
    return path.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "path", [path for path in PAGES if script_of(path.read_text("utf-8")).strip()], ids=name_of
)
def test_the_blocks_of_a_page_run(path, tmp_path):
    if path.name == "onnx.md":
        pytest.importorskip("onnxruntime")
    result = run(path.read_text("utf-8"), tmp_path)
    assert result.returncode == 0, f"page.py is {name_of(path)}, line for line\n{result.stderr}"


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_the_links_of_a_page_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []


def test_a_failing_block_is_reported_at_its_line(tmp_path):
    page = (
        "```python\nx = 1\n```\n```text\nnot python\n```\n- item\n  ```python\n  1 / (x - 1)\n  ```"
    )
    said = run(page, tmp_path).stderr
    assert "line 9" in said and "ZeroDivisionError" in said
