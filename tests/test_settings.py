import subprocess
import sys
import threading

import pytest

import flowmr
from flowmr import SettingsError
from flowmr.driver.session import current_session, current_settings


def test_the_strongest_source_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text("[tool.flowmr]\nretries = 1\nparams = {a = 1, b = 1}")
    assert current_settings().retries == 1
    (tmp_path / "flowmr.toml").write_text("retries = 2\nparams = {b = 2}")
    assert (current_settings().retries, current_settings().params) == (2, {"a": 1, "b": 2})
    monkeypatch.setenv("FLOWMR_RETRIES", "4")
    assert current_settings().retries == 4
    current_session().set_flags({"retries": "5"})
    try:
        with flowmr.configure(retries=6):
            assert current_settings().retries == 6
        assert current_settings().retries == 5
    finally:
        current_session().set_flags({})


@pytest.mark.parametrize(
    ("text", "size"), [("256MB", 256 << 20), ("1.5 GiB", 3 << 29), ("64k", 65536), (4096, 4096)]
)
def test_sizes_are_read_as_people_write_them(text, size):
    with flowmr.configure(memory=text):
        assert current_settings().memory == size


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrokers": 2}, "Did you mean 'workers'"),
        ({"backend": "dsak"}, "Did you mean 'dask'"),
        ({"workers": 0}, "workers must be a whole number"),
        ({"workers": 1.5}, "workers must be a whole number"),
        ({"memory": "lots"}, "such as '256MB'"),
        ({"memory": 256}, "such as '256MB'"),
        ({"max_rejected": 50}, "from 0 to 1"),
    ],
)
def test_a_bad_setting_says_what_is_right(settings, message):
    with pytest.raises(SettingsError, match=message):
        flowmr.configure(**settings)


def test_errors_name_the_variable_or_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(SettingsError, match=r"FLOWMR_BACKND.*'backend'"):
        patch.setenv("FLOWMR_BACKND", "ray")
        flowmr.Pipeline.from_items([1]).collect()
    (tmp_path / "flowmr.toml").write_text("workers = ")
    with pytest.raises(SettingsError, match=r"flowmr\.toml cannot be read"):
        current_settings()


def test_credentials_are_never_shown():
    with flowmr.configure(token="hunter2", storage_options={"secret": "hunter2"}):
        assert "hunter2" not in repr(current_settings())
    with pytest.raises(SettingsError) as raised:
        flowmr.configure(storage_options="secret=hunter2")
    assert "hunter2" not in str(raised.value)


def test_a_block_in_another_thread_is_its_own():
    inside, seen = threading.Event(), threading.Event()

    def other():
        with flowmr.configure(retries=9):
            inside.set()
            seen.wait()

    thread = threading.Thread(target=other)
    thread.start()
    inside.wait()
    retries = current_settings().retries
    seen.set()
    thread.join()
    assert retries == 3


def test_importing_flowmr_loads_nothing_heavy():
    script = "import sys; from flowmr import *; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"dask", "ray", "pyarrow", "numpy", "pandas", "fsspec", "rich", "typer", "asyncio"}


@pytest.mark.parametrize(("backend", "package"), [("dask", "distributed"), ("ray", "ray")])
def test_a_missing_extra_says_what_to_install(backend, package):
    script = f"""
import sys
sys.modules[{package!r}] = None  # as if it were not installed
import flowmr
flowmr.configure(backend={backend!r})
flowmr.Pipeline.from_items([1]).collect()
"""
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert f"ClusterError: The {backend} backend needs" in failed.stderr
    assert f"flowmr[{backend}]" in failed.stderr
