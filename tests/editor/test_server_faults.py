"""Whatever is wrong with a file or with the engine costs at most that file's hints."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
from support.editor import Editor, has_ended

from typedtensor._analysis.running import statements
from typedtensor._editor.engine import answers
from typedtensor._editor.process import Engine, EngineError
from typedtensor._editor.records import LARGEST_FILE, Question

START = "import typedtensor as tt\n"
DATA = f"{START}x = tt.zeros(4, 3)\n"
USE = f"{START}from data import x\ny = x.T\nz = x @ x\nw = tt.ones(2)\n"
HINTS = ["y = x.T «[3, 4]»", "w = tt.ones(2) «[2]»"]


def test_the_users_code_is_never_run(editor):
    ran = editor.folder / "ran"
    code = f"{START}open({str(ran)!r}, 'w').close()\n"
    editor.save("helper.py", code)
    editor.open("a.py", f"import helper\n{code}def f(x: open({str(ran)!r}, 'w')): ...\nf(1)\n")
    assert editor.errors("a.py") == [] and not ran.exists()


def test_the_engine_imports_nothing_from_the_folder_that_it_starts_in(tmp_path, monkeypatch):
    for name in "ast", "pickle", "dataclasses", "einops":
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    engine = Engine()
    assert engine.report(Question("a.py", {"a.py": DATA})).hints
    engine.stop()


def test_a_syntax_error_costs_only_that_files_hints(editor):
    editor.open("data.py", DATA)
    editor.open("use.py", USE)
    assert editor.hinted("data.py") != []
    editor.replace("data.py", "(4, 3)", "(4, ")
    assert (editor.hinted("data.py"), editor.errors("data.py")) == ([], [])
    assert (editor.hinted("use.py"), editor.marked("use.py")) == (HINTS, ["x @ x"])
    editor.replace("data.py", "(4, ", "(4, 4)")
    assert editor.errors("use.py") == []


def test_a_file_that_is_missing_comes_and_is_deleted(editor):
    editor.open("use.py", USE)
    assert (editor.hinted("use.py"), editor.errors("use.py")) == (HINTS[1:], [])
    editor.save("data.py", DATA)
    assert (editor.hinted("use.py"), editor.marked("use.py")) == (HINTS, ["x @ x"])
    editor.save("data.py", None)
    assert (editor.hinted("use.py"), editor.errors("use.py")) == (HINTS[1:], [])


@pytest.mark.parametrize("content", [b"\xff\xfe\x00", b"x = 1\x00", b"# coding: nonsense\n"])
def test_an_import_that_is_not_text(editor, content):
    (editor.folder / "data.py").write_bytes(content)
    editor.open("use.py", USE)
    assert editor.hinted("use.py") == HINTS[1:]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_places_are_right_with_any_characters_and_line_ends(editor, end):
    lines = [START.strip(), "# a\u2028b\x0cc", "größe = '𝛉😀'; 张量 = tt.zeros(4, 3)  # é", ""]
    editor.open("größe 1.py", end.join([*lines, "é = '😀'; y = 张量 @ 张量; z = 1", ""]))
    assert editor.hinted("größe 1.py") == ["größe = '𝛉😀'; 张量 = tt.zeros(4, 3) «[4, 3]»  # é"]
    assert editor.marked("größe 1.py") == ["张量 @ 张量"]
    editor.apply(editor.fixes("größe 1.py")[0])
    assert editor.hinted("größe 1.py")[1] == "é = '😀'; y = 张量 @ 张量.T «[4, 4]»; z = 1"


def test_a_byte_order_mark_counts_as_the_editor_counts_it(editor):
    editor.open("a.py", "\ufeffimport typedtensor as tt; x = tt.zeros(2) + tt.zeros(3)\n")
    assert editor.marked("a.py") == ["tt.zeros(2) + tt.zeros(3)"]
    editor.replace("a.py", "(3)", "(2)")
    assert editor.hinted("a.py")[0].endswith("tt.zeros(2) + tt.zeros(2) «[2]»")
    assert editor.hover("a.py", "tt; ").value.startswith("x: [2]")


def test_after_a_burst_of_edits_only_the_last_text_counts(editor):
    editor.open("a.py", f"{DATA}y = x @ tt.zeros(100, 2)\n")
    for size in range(100, 3, -1):
        editor.replace("a.py", f"({size}, 2)", f"({size - 1}, 2)")
    assert editor.hinted("a.py")[1] == "y = x @ tt.zeros(3, 2) «[4, 2]»"
    assert editor.errors("a.py") == []


def test_an_interrupted_check_gives_no_answer_and_spoils_none():
    calls = "".join(f"f(tt.zeros({size}, 3))\n" for size in range(1, 2000))
    text = f"{START}def f(x):\n    return x.T @ x\n{calls}y = f(tt.zeros(4, 2))\n"
    engine, question = Engine(), Question("a.py", {"a.py": text})
    with ThreadPoolExecutor(1) as asking:
        asked = asking.submit(engine.report, question)
        while not wait([asked], 0.01).done:
            engine.interrupt()
    assert asked.result() is None
    assert engine.report(question).hints[-1].label == "[2, 2]"
    engine.stop()


def test_a_file_past_the_limit_gets_one_message(editor):
    editor.open("big.py", DATA + "#" * LARGEST_FILE)
    editor.replace("big.py", "4", "5")
    assert editor.hinted("big.py") == []
    editor.replace("big.py", "5", "6")
    assert editor.notices() == [
        "typedtensor: big.py is not checked, since it has more than 500,000 characters"
    ]
    editor.replace("big.py", "#" * LARGEST_FILE, "")
    assert editor.hinted("big.py") == ["x = tt.zeros(6, 3) «[6, 3]»"]


def test_a_fault_of_the_checker_costs_only_the_file_that_caused_it(monkeypatch, capsys):
    run_module = statements.run_module

    def faulty(m):
        if "fault" in m.frame.scope.source.text:
            raise KeyError
        run_module(m)

    monkeypatch.setattr(statements, "run_module", faulty)
    engine, buffers = answers.Answers(), {"/p/data.py": f"{DATA}# fault", "/p/use.py": USE}
    assert "the checker failed" in engine.report(Question("/p/data.py", buffers)).notice
    assert [x.label for x in engine.report(Question("/p/use.py", buffers)).hints] == ["[2]"]
    buffers["/p/data.py"] = DATA
    assert len(engine.report(Question("/p/use.py", buffers)).hints) == 2
    assert "KeyError" in capsys.readouterr().err


def test_an_engine_that_gives_no_answer_is_replaced():
    engine, question = Engine(), Question("a.py", {"a.py": DATA})
    stuck = psutil.Process(engine.start().pid)
    stuck.suspend()
    engine.patience = 0.1
    with pytest.raises(EngineError, match="no answer"):
        engine.report(question._replace(buffers={"a.py": DATA + "#" * 200_000}))
    engine.patience = 60
    assert not stuck.is_running() and engine.report(question).hints
    engine.stop()


def test_a_killed_engine_is_replaced_and_ends_with_a_killed_server(tmp_path):
    editor = Editor(tmp_path)
    editor.open("a.py", DATA)
    editor.settle()
    editor.server.children()[0].kill()
    editor.replace("a.py", "4", "5")
    assert editor.hinted("a.py") == ["x = tt.zeros(5, 3) «[5, 3]»"]
    [engine] = editor.server.children()
    engine.suspend()  # So it is the last to go, as on a busy machine.
    threading.Timer(0.5, engine.resume).start()
    editor.quit(kill=True)
    assert has_ended(engine)
    del editor
    gc.collect()  # What was left open warns here.


def test_the_server_ends_when_its_editor_is_gone():
    command = [sys.executable, "-m", "typedtensor", "lsp"]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
