"""How much the plugin adds to mypy's time on the examples.

python benchmarks/plugin_overhead.py [ROUNDS]

Each round starts without a cache. Then it runs with nothing changed, after an edit to each example
in turn, and after an edit to all. Both sides skip huggingface_hub, which would bring in all of
PyTorch and hide the difference. It fails if the plugin adds more than 50% in any of these.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

TARGET = 1.5
EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
SETTINGS = """\
[mypy]
allow_redefinition = True
check_untyped_defs = True
ignore_missing_imports = True
plugins = {}
[mypy-huggingface_hub.*,torch.*]
follow_imports = skip
"""
PLUGINS = {"plain": "", "plugin": "typedtensor.mypy"}
RUNS = [
    ("no cache", []),
    *[("nothing changed", [])] * 5,
    *[("one file edited", [path]) for path in EXAMPLES],
    ("every file edited", EXAMPLES),
]


def seconds(folder: Path, side: str) -> float:
    """The processor's time, which other programs disturb less than the clock's."""
    (folder / "mypy.ini").write_text(SETTINGS.format(PLUGINS[side]))
    command = [sys.executable, "-m", "mypy", "--cache-dir", side, *(x.name for x in EXAMPLES)]
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    # An installed package has its bytecode, which a checkout may be kept from writing.
    environment = {x: y for x, y in os.environ.items() if x != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(f"mypy ({side}) could not check the examples:\n{done.stdout}{done.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def one_round(folder: Path) -> dict[tuple[str, str], float]:
    """The mean time of each case on each side."""
    for path in EXAMPLES:
        shutil.copy(path, folder)
    times = defaultdict(list)
    for number, (case, edited) in enumerate(RUNS):
        for path in edited:
            with open(folder / path.name, "a", encoding="utf-8") as file:
                file.write(f"edit_{number} = {number}\n")
        for side in PLUGINS:  # In turns, so that a noisy spell falls on both alike.
            times[case, side].append(seconds(folder, side))
    return {key: statistics.mean(found) for key, found in times.items()}


def main() -> int:
    rounds, missed = [], False
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        with TemporaryDirectory() as folder:
            rounds.append(one_round(Path(folder)))
    print(f"{len(EXAMPLES)} examples, medians over {len(rounds)} rounds, target {TARGET}x")
    for case in dict(RUNS):
        plain, plugin = (statistics.median(x[case, side] for x in rounds) for side in PLUGINS)
        misses = plugin > TARGET * plain
        figures = f"mypy {plain:5.2f} s, with the plugin {plugin:5.2f} s: {plugin / plain:.2f}x"
        print(f"{case:18} {figures}{'  MISSED' * misses}")
        missed |= misses
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
