from pathlib import Path

import pytest

collect_ignore = ["version_1"]


@pytest.fixture(scope="session")
def version_1():
    return Path(__file__).with_name("version_1")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
