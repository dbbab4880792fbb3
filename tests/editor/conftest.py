import shutil

import pytest
from support.editor import Editor


@pytest.fixture(scope="session")
def _running_editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("workspace"))
    yield editor
    editor.quit()


@pytest.fixture
def editor(_running_editor):
    """One server serves all the tests, each in an empty workspace."""
    yield _running_editor
    _running_editor.close_all()
    assert _running_editor.notices() == []
    _running_editor.client.diagnostics.clear()
    shutil.rmtree(_running_editor.folder)
    _running_editor.folder.mkdir()
