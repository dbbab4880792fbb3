"""How much the plugin adds to mypy's time on the examples.

python benchmarks/plugin_overhead.py [ROUNDS]

"Edited" has the libraries in the cache, and every example changed. Both sides skip
huggingface_hub, which would bring in all of PyTorch and hide the difference.
It fails if the plugin adds more than 50% without a cache.
"""

import os
import resource
import statistics
import subprocess
import sys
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


def seconds(folder: Path, side: str, cache: str, edit: int) -> float:
    """The processor's time, which other programs disturb less than the clock's."""
    for path in EXAMPLES:
        (folder / path.name).write_text(f"{path.read_text('utf-8')}# {edit}\n", "utf-8")
    (folder / "mypy.ini").write_text(SETTINGS.format(PLUGINS[side]))
    command = [sys.executable, "-m", "mypy", "--cache-dir", cache, *(x.name for x in EXAMPLES)]
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    # An installed package has its bytecode, which a checkout may be kept from writing.
    environment = {x: y for x, y in os.environ.items() if x != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(f"mypy ({side}) could not check the examples:\n{done.stdout}{done.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def main() -> int:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 5
    times: dict[tuple[str, str], list[float]] = {}
    with TemporaryDirectory() as temporary:
        for number in range(rounds):
            for edit, case in enumerate(["No cache", "Edited"]):
                for side in PLUGINS:  # In turns, so that a noisy spell falls on both alike.
                    elapsed = seconds(Path(temporary), side, f"{side}{number}", edit)
                    times.setdefault((case, side), []).append(elapsed)
    print(f"{len(EXAMPLES)} examples, medians over {rounds} rounds")
    ratios = []
    for case in ("No cache", "Edited"):
        plain, plugin = (statistics.median(times[case, side]) for side in PLUGINS)
        ratios.append(plugin / plain)
        print(f"{case:9} mypy {plain:.2f} s, with the plugin {plugin:.2f} s: {ratios[-1]:.2f}x")
    return int(ratios[0] > TARGET)


if __name__ == "__main__":
    sys.exit(main())
