"""After any edit, the server has the errors that a fresh `typedtensor check` finds.

`TYPEDTENSOR_EDITS=500` makes more edits, and `TYPEDTENSOR_EDITS_SEED` other ones. Each state of the
project is saved as a package of its own, so that one run of `check` can take many of them.
"""

import ast
import os
import random
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

EDITS = int(os.environ.get("TYPEDTENSOR_EDITS", "30"))
SEED = int(os.environ.get("TYPEDTENSOR_EDITS_SEED", "14"))
STATES_IN_A_RUN = 50
_, *_PARTS = re.split(r"(?m)^=== (\S+)\n", Path(__file__).with_name("project.txt").read_text())
PROJECT = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))

CHANGES = [
    (r"(?<![\w.])\d+(?![\w.])", ["1", "2", "3", "8", "16"]),
    (r"(?<=axis=)-?\d", ["0", "1", "2", "-1"]),
    (r"(?<=cfg\.)(dim|heads|vocab|length)", ["dim", "heads", "vocab", "length"]),
    (r"\.mT|\.trace\(\)|, keepdims=True|\.astype\(tt\.f32\)", [""]),
    (r"\b[bt](?=, )", ["b", "t"]),
    (r"\b(f32|i64)\b", ["f32", "f64", "i64"]),
    (r" [@+*] ", [" @ ", " + ", " * "]),
    (r"(?m)^ *\S.*[^:,(]\n", [""]),
    (r"(?m)^", ["\n", "# größe 😀\n"]),
    (r"\)", [""]),
]


def parses(text):
    try:
        return bool(ast.parse(text))
    except SyntaxError:
        return False


def edit(editor, disk, rng):
    """Type in a file, change one on disk, or open or close one. `train.py` stays open."""
    name = rng.choice([x for x in PROJECT if PROJECT[x]])
    text, luck = editor.texts.get(name, disk[name]), rng.random()
    broken = [x for x in PROJECT if not parses(editor.texts.get(x, disk[x]) or "")]
    changed = [x for x in PROJECT if editor.texts.get(x, disk[x]) != PROJECT[x]]
    if (broken and luck < 0.7) or (changed and luck < 0.25):
        name = rng.choice(broken or changed)
        start, end, new = 0, len(editor.texts.get(name, disk[name]) or ""), PROJECT[name]
    elif text is None:
        start, end, new = 0, 0, PROJECT[name]
    elif luck > 0.96 and name not in editor.texts:
        disk[name] = None
        return editor.save(name, None)
    elif luck > 0.88 and name != "app/train.py":
        return editor.close(name) if name in editor.texts else editor.open(name, text)
    else:
        possible = [(found, news) for x, news in CHANGES if (found := [*re.finditer(x, text)])]
        found, news = rng.choice(possible)
        (start, end), new = rng.choice(found).span(), rng.choice(news)
    if name in editor.texts:
        return editor.splice(name, start, end, new)
    text = disk[name] or ""
    disk[name] = text[:start] + new + text[end:]
    return editor.save(name, disk[name])


def fresh_errors(folder, states):
    """For each state, those in `train.py`, in the other open files and in what they import."""
    for number, (texts, _) in states.items():
        for name, text in texts.items():
            path = folder / name.replace("app/", f"state{number}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    files = [x.replace("app/", f"state{n}/") for n, (_, opened) in states.items() for x in opened]
    command = [sys.executable, "-m", "typedtensor", "check", *files]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    found = defaultdict(set)
    pattern = r"(?m)^state(\d+)/(\S+):(\d+): error: (.*)  \[(shape|dtype|tape)\]$"
    for number, name, line, message, code in re.findall(pattern, done.stdout):
        found[int(number)].add((f"app/{name}", int(line), message, code))
    return found


def test_the_server_agrees_with_a_fresh_check(editor, tmp_path):
    rng, disk, states, shown = random.Random(SEED), dict(PROJECT), {}, {}
    for name, text in PROJECT.items():
        editor.save(name, text)
    for name in "app/train.py", "app/model.py":
        editor.open(name, PROJECT[name])
    for number in range(EDITS + 1):
        if number:
            edit(editor, disk, rng)
        editor.settle()
        texts = {name: text for name, text in (disk | editor.texts).items() if text is not None}
        if all(map(parses, texts.values())):
            states[number] = texts, list(editor.texts)
            shown[number] = {
                (name, error.range.start.line + 1, error.message, error.code)
                for name in PROJECT
                for error in editor.client.diagnostics.get(editor.uri(name), ())
            }

    numbers, expected = list(states), {}
    for start in range(0, len(numbers), STATES_IN_A_RUN):
        some = {number: states[number] for number in numbers[start : start + STATES_IN_A_RUN]}
        expected |= fresh_errors(tmp_path, some)
    for number in numbers:
        assert shown[number] == expected.get(number, set()), f"after edit {number}"
    kinds = {frozenset(errors) for errors in shown.values()}
    print(f"{len(numbers)} states parse, {len(expected)} have errors, in {len(kinds)} ways")
    assert shown[0] == set() and len(kinds) > EDITS / 8
