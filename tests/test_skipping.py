"""In CI, a test may not skip for want of something that CI installs."""

import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

def test_package():
    pytest.importorskip("absent_package")

@pytest.mark.skipif(True, reason="needs clang")
def test_tool(): ...

def test_card():
    pytest.skip("needs a card")
"""


def test_no_skips_fails_all_but_those_that_ci_cannot_help(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_file.py").write_text("import pytest\npytest.importorskip('absent_package')")
    command = [sys.executable, "-m", "pytest", "--no-skips", "--continue-on-collection-errors"]
    # This also shows that pytest starts without xdist.
    done = subprocess.run(
        [*command, "-p", "no:xdist"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 failed, 1 skipped, 2 errors" in done.stdout, done.stdout + done.stderr
