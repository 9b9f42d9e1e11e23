from pathlib import Path

import pytest

import flowmr


@pytest.fixture(params=["s3", "azure"])
def bucket(request, inline):
    made = request.getfixturevalue(request.param)
    with flowmr.configure(storage_options=made.options):
        yield made


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save():
    """Writes a file, given as bytes or as text, and returns its name."""

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write
