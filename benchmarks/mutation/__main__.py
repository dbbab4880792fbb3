"""Plant mistakes in models, and count those that the checker finds.

python -m benchmarks.mutation [MODEL ...] [--mutants N] [--seed N] [--confirm N]
                              [--no-driver] [--verbose]

A mutant counts if it raises `ShapeError` when it runs. It is found if the checker reports a line
that it does not report in the original. `--no-driver` checks each with its
`if __name__ == "__main__":` block cut off, so that no number arrives from there, and leaves out
the mutants of that block.
"""

import argparse
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import typedtensor as tt

from .mutating import Mutant, mutants
from .observing import check, is_known, run, tensor_expressions

MODELS = Path(__file__).parent / "models"
DRIVER = '\nif __name__ == "__main__":\n'


def reported(source: str) -> set[int]:
    return {problem.node.lineno for problem in check(source).problems}


def library(source: str) -> str:
    return source.partition(DRIVER)[0]


def score(
    path: Path, count: int, seed: int, shown: Callable[[str], str] = str
) -> tuple[Counter, list[tuple[str, Mutant]]]:
    """The counts for one model, and the verdict on each of its mutants.

    `shown` gives the part of a program that the checker sees.
    """
    source = path.read_text()
    ran, survey = run(source), check(shown(source))
    if ran.error is not None:
        raise ran.error
    alarms = reported(shown(source))
    expressions = tensor_expressions(survey, ran)
    counts = Counter(models=1, accepted=int(not alarms), expressions=len(expressions))
    counts["unknown"] = sum(not is_known(survey, node) for node in expressions)
    every = [x for x in mutants(source, set(ran.shapes)) if shown(x.source) != shown(source)]
    verdicts = []
    for mutant in random.Random(seed).sample(every, min(count, len(every))):
        error = run(mutant.source).error
        if error is None:
            verdict = "refused" if reported(shown(mutant.source)) - alarms else "runs"
        elif isinstance(error, tt.ShapeError):
            verdict = "found" if reported(shown(mutant.source)) - alarms else "missed"
        else:
            verdict = "other error"
        counts[verdict] += 1
        verdicts.append((verdict, mutant))
    return counts, verdicts


def command_rejects(sources: list[str]) -> list[bool]:
    """Whether `typedtensor check` reports an error in each of these programs."""
    with TemporaryDirectory() as folder:
        names = [f"program{number}.py" for number in range(len(sources))]
        for name, source in zip(names, sources, strict=True):
            Path(folder, name).write_text(source)
        command = [sys.executable, "-m", "typedtensor", "check", *names]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if said.returncode not in (0, 1):
        raise RuntimeError(said.stdout + said.stderr)
    wrong = {line.partition(":")[0] for line in said.stdout.splitlines() if ": error:" in line}
    return [name in wrong for name in names]


def share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", type=Path, default=sorted(MODELS.glob("*.py")))
    parser.add_argument("--mutants", type=int, default=40, help="how many of each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--confirm", type=int, default=40, help="mutants to give to the command")
    parser.add_argument("--verbose", action="store_true", help="list what is missed or refused")
    parser.add_argument("--no-driver", action="store_true", help="hide the model's calls")
    args = parser.parse_args()
    shown = library if args.no_driver else str
    total, judged = Counter(), []
    for path in args.models:
        counts, verdicts = score(path, args.mutants, args.seed, shown)
        total += counts
        judged += [x for x in verdicts if x[0] in ("found", "missed")]
        print(
            f"{path.stem:12} {'accepted' if counts['accepted'] else 'REJECTED'}",
            f"found {share(counts['found'], counts['found'] + counts['missed']):22}",
            f"unknown {share(counts['unknown'], counts['expressions'])}",
            flush=True,
        )
        for verdict, mutant in verdicts:
            if args.verbose and verdict in ("missed", "refused"):
                print(f"  {verdict}: line {mutant.line}: {mutant.change}")
    print("\noriginals accepted:", share(total["accepted"], total["models"]))
    print("shape errors found:", share(total["found"], total["found"] + total["missed"]))
    print("expressions with an unknown axis:", share(total["unknown"], total["expressions"]))
    print("mutants that run, refused:", share(total["refused"], total["refused"] + total["runs"]))
    if args.confirm:
        sample = random.Random(args.seed).sample(judged, min(args.confirm, len(judged)))
        sources = [x.read_text() for x in args.models] + [mutant.source for _, mutant in sample]
        expected = [False] * len(args.models) + [verdict == "found" for verdict, _ in sample]
        same = [
            a == b for a, b in zip(command_rejects([*map(shown, sources)]), expected, strict=True)
        ]
        originals, mutated = same[: len(args.models)], same[len(args.models) :]
        print("`typedtensor check` accepts originals:", share(sum(originals), len(originals)))
        print("`typedtensor check` agrees on mutants:", share(sum(mutated), len(mutated)))


if __name__ == "__main__":
    main()
