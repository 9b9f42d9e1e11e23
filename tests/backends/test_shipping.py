import importlib
import os
import sys
import zipfile

import pytest

from flowmr import FlowError, Pipeline
from flowmr.core.shipping import modules as shipping
from flowmr.core.shipping.modules import own_modules, pack_code


def gather_code(names):
    return pack_code(own_modules(names), (), None)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into a folder that is on `sys.path`. Their modules' names begin with `my`."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in [name for name in sys.modules if name.startswith("my")]:
        del sys.modules[name]


@pytest.fixture
def workers(backend):
    """On `inline`, tasks use the driver's own modules."""
    return backend != "inline"


def test_imports_are_followed_wherever_they_stand(write):
    write(
        {
            "myjob.py": "import json, numpy, flowmr, absent\ndef f():\n    from mypackage.deep import name",
            "mypackage/__init__.py": "",
            "mypackage/deep.py": "from . import sibling\n__import__('mynamed')",
            "mypackage/sibling.py": "import myspace.used",
            "mypackage/plugins/__init__.py": "",
            "mypackage/plugins/one.py": "this is not Python",
            "myspace/used.py": "",
            "myspace/unused.py": "",
            "mynamed.py": "",
            "myunrelated.py": "",
        }
    )
    package = {f"mypackage{name}" for name in ("", ".deep", ".sibling", ".plugins", ".plugins.one")}
    assert own_modules(["myjob"]).keys() == {"myjob", "mynamed", "myspace", "myspace.used", *package}
    assert "myjob" not in sys.modules


def test_what_an_installer_put_on_the_path_is_not_shipped(write):
    write(
        {
            "mylibrary/__init__.py": "",
            "mylibrary-1.dist-info/RECORD": "mylibrary/__init__.py,,\n",
            "mycompiled/__init__.py": "",
            "mycompiled/inner/fast.abi3.so": "",
        }
    )
    assert own_modules(["mylibrary", "mycompiled", "os.path", "pytest", "flowmr.core"]) == {}


def test_the_key_changes_with_the_code_and_the_folder_alone(write, monkeypatch, tmp_path):
    write({"mymodule.py": "X = 1"})
    first = gather_code(["mymodule"])
    assert gather_code(["mymodule", "json"]) == first
    write({"mymodule.py": "X = 2"})
    second = gather_code(["mymodule"])
    monkeypatch.chdir(tmp_path)
    assert len({first, second, gather_code(["mymodule"])}) == 3


def test_too_much_code_is_refused(write, monkeypatch):
    monkeypatch.setattr(shipping, "MOST_CODE_BYTES", 1 << 20)
    write({"myhuge.py": "#" * (2 << 20)})
    with pytest.raises(FlowError, match=r"myhuge\.py"):
        gather_code(["myhuge"])


def test_edited_code_runs_as_edited(write, workers):
    def value(_):
        import mymodule

        return mymodule.value()

    write({"mymodule.py": "def value():\n    import mylazy\n    return mylazy.X"})
    for edit in range(3 if workers else 1):
        write({"mylazy.py": f"X = {edit}"})
        assert Pipeline.from_items([0]).map(value).collect() == [edit]


def test_modules_run_as_freshly_imported_beside_their_data(write, workers):
    source = "SEEN = []\ndef read(_): return SEEN, open(__file__.replace('__init__.py', 'd')).read()"
    write({"mypackage/__init__.py": source, "mypackage/d": "data"})
    import mypackage

    mypackage.SEEN.append("driver")
    expected = [] if workers else ["driver"]
    assert Pipeline.from_items([0]).map(mypackage.read).collect() == [(expected, "data")]


def test_modules_come_from_a_zip(backend, tmp_path, monkeypatch, write):
    with zipfile.ZipFile(tmp_path / "job.pyz", "w") as bundle:
        bundle.writestr("myzipped/__init__.py", "def f(n):\n    from . import inner\n    return inner.X")
        bundle.writestr("myzipped/inner.py", "X = 5")
    monkeypatch.syspath_prepend(tmp_path / "job.pyz")
    import myzipped

    assert own_modules(["myzipped"]).keys() == {"myzipped", "myzipped.inner"}
    assert Pipeline.from_items([0]).map(myzipped.f).collect() == [5]


def test_two_versions_never_run_at_once(write, machine, tmp_path):
    write({"mymodule.py": "X = 0"})
    script = f"""
        import pathlib, sys, time
        from concurrent.futures import ThreadPoolExecutor
        from flowmr.core.shipping.modules import own_modules, pack_code
        from flowmr.core.shipping.importing import activated
        sys.path.append({str(tmp_path)!r})
        versions = []
        for number in range(12):
            pathlib.Path(sys.path[-1], "mymodule.py").write_text(f"X = {{number}}")
            versions.append(pack_code(own_modules(["mymodule"]), (), None))
        def task(number):
            with activated(versions[number]):
                time.sleep(0.002)
                import mymodule
                return mymodule.X
        wanted = [n // 3 % 12 for n in range(100)]
        print(list(ThreadPoolExecutor(8).map(task, wanted)) == wanted)
    """
    assert machine.python(script) == "True\n"


def test_workers_follow_the_drivers_folder_variables_and_path(backend, tmp_path, monkeypatch):
    def look(_):
        return os.getcwd(), os.environ.get("MY_SETTING"), str(tmp_path) in sys.path

    job = Pipeline.from_items([0]).map(look)
    before = job.collect()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("MY_SETTING", "on")
        patch.syspath_prepend(tmp_path)
        assert job.collect() == [(str(tmp_path), "on", True)]
    assert job.collect() == before == [(os.getcwd(), None, False)]


def test_a_pipeline_inside_a_task_does_not_wait_for_workers(backend, monkeypatch):
    monkeypatch.setenv("FLOWMR_BACKEND", backend)

    def inner(n):
        return Pipeline.from_items("ab" * n).count_by_value().count()

    assert Pipeline.from_items([1, 2, 3, 4]).repartition(4).map(inner).collect() == [2] * 4
