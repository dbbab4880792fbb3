"""A fault of the plugin's own fails the check, with one message."""

import pytest

WRONG = "import typedtensor as tt\ntt.ones(2) + tt.ones(3)  # type: ignore\ntt.ones(2).sum().x\n"
BREAKER = """\
import mypy.main
{}
mypy.main.main()
"""
FAULTS = {
    "hook": "from typedtensor.mypy._findings import Findings; del Findings.type_at",
    "analysis": "from typedtensor._analysis import Survey; del Survey.problems",
    "watcher": "from typedtensor.mypy._findings import Findings; del Findings.span_of",
    "import": "import mypy.subtypes; del mypy.subtypes.find_member",
}


@pytest.mark.parametrize("where", FAULTS)
def test_a_fault_fails_the_check(mypy, where):
    del mypy.environment["TYPEDTENSOR_PLUGIN_DEBUG"]
    mypy.write({"breaker": BREAKER.format(FAULTS[where]), "faulty": f"{WRONG}# {where}\n"})
    for _ in range(2):  # Nothing is cached as clean.
        done = mypy.command("breaker", "faulty.py")
        said = done.stdout + done.stderr
        assert done.returncode != 0
        assert said.count("typedtensor's plugin failed under mypy") == 1, said
        assert "Traceback" not in said
