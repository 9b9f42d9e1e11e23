import base64
import os
import pickle
import re
import stat
import subprocess
import sys
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

import flowmr
from flowmr import JobError, Pipeline
from flowmr.core.data import pickling
from flowmr.debug.replay import failure_records, migration
from flowmr.debug.replay.failure_records import ReplayError, load


@pytest.fixture
def state(tmp_path, monkeypatch, inline):
    monkeypatch.setenv("FLOWMR_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


def message_of(pipeline):
    with pytest.raises(JobError) as caught:
        pipeline.collect()
    return str(caught.value)


def fail_on(text):
    return re.search(r"flowmr replay (\w+)", message_of(Pipeline.from_items([text]).map(int)))[1]


def test_records_are_private_whatever_the_umask(state):
    usual = os.umask(0)
    try:
        name = fail_on("x")
    finally:
        os.umask(usual)
    paths = [state, state / "failures", state / "failures" / f"{name}.zip"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]
    paths[-1].chmod(0o666)
    with pytest.raises(ReplayError, match="not yours alone"):
        load(name, state)


def test_only_the_latest_are_kept_and_none_for_long(state):
    assert fail_on("same") == fail_on("same")
    names = [fail_on(f"x{number}") for number in range(failure_records.MOST_RECORDS + 3)]
    assert {path.stem for path in (state / "failures").iterdir()} <= set(names)
    assert len(list((state / "failures").iterdir())) == failure_records.MOST_RECORDS
    latest = state / "failures" / f"{names[-1]}.zip"
    os.utime(latest, (0, time.time() - 8 * 86400))
    with pytest.raises(ReplayError, match="kept for 7 days"):
        load(names[-1], state)
    assert not latest.exists()


def test_no_credential_is_stored(state):
    secret = "s3cr3t-of-the-store"
    params = {"api_key": "k3y-of-the-api", "db": "postgres://me:pa55word@db/x", "unit": "furlong"}
    with flowmr.configure(token="t0ken-of-the-cluster", storage_options={"secret": secret}, params=params):
        fail_on("x")
        message = message_of(Pipeline.from_items([0]).map(lambda n: len(secret) / n))
    assert "cannot be replayed: its function or record holds a credential" in message
    (stored,) = [path.read_bytes() for path in (state / "failures").iterdir()]
    assert b"furlong" in stored
    assert not re.search(b"s3cr3t|k3y-of|pa55word|t0ken-of", stored)


def test_a_record_that_cannot_be_saved_does_not_hide_the_error(state):
    state.write_text("a file where the folder should be")
    message = message_of(Pipeline.from_items(["x"]).map(int))
    assert "invalid literal for int()" in message
    assert "This call cannot be replayed: it was not saved (FileExistsError" in message


def test_what_cannot_be_replayed_says_why(state):
    items = Pipeline.from_items([1])
    assert "map_partitions reads all of a task's records" in message_of(
        items.map_partitions(lambda ns: 1 / 0)
    )
    assert "over 32 MB" in message_of(items.map(lambda n: "x" * (33 << 20)).map(lambda text: 1 / 0))
    with flowmr.configure(memory="64KB"):
        groups = items.flat_map(lambda n: [(0, n) for n in range(20_000)]).group_by_key()
        assert "were spilled" in message_of(groups.reduce(lambda key, values: 1 / key))
    assert "replay" not in message_of(items.keys())
    assert not state.exists()


def test_a_damaged_record_or_a_later_format_is_refused(state):
    path = state / "failures" / f"{(name := fail_on('x'))}.zip"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ReplayError, match="cannot be read"):
        load(name, state)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("failure.json", '{"format": 3}')
    with pytest.raises(ReplayError, match="a later flowmr"):
        load(name, state)


def test_the_first_format_still_replays(state):
    """The sample holds `map(int)` on `"x"`, with no code in it that would tie it to one Python."""
    (state / "failures").mkdir(0o700, parents=True)
    description = Path(__file__).with_name("failure_format_1.json").read_text()
    pickles = {"functions": b"(lp0\nC\x0fcbuiltins\nint\n.a.", "arguments": b"Vx\n.", "params": b"(d."}
    with zipfile.ZipFile(path := state / "failures" / "abc123.zip", "w") as archive:
        archive.writestr("failure.json", description.replace("3.11", "{}.{}".format(*sys.version_info)))
        for name, data in pickles.items():
            archive.writestr(name, data)
    path.chmod(0o600)
    replayed = subprocess.run(
        [sys.executable, "-m", "flowmr", "replay", "ABC123"], capture_output=True, text=True
    )
    assert "invalid literal for int() with base 10: 'x'" in replayed.stderr


def test_a_record_of_a_scripts_class_from_the_first_release_still_loads():
    stored = (
        "eNqNjjtPw0AQhG2FQISC0kSipYTGigOE9JRIKdwitLrHGhuf76LcWRGFpVCQ6jo2/5OehnNAAjq22Zkp5ptNf3cfR/vz41yZ"
        "db1KhFlhsixFpUr9SH4IlTZrDUIxa+mN/Nk0v7zh8ymyiUyvpJRsLtI8xdk1z2eSp4JuPzb93Xv03XsqlGnkvhCTX5r8GGpW"
        "IdgKFTrzgzj3A96UypXakj9wz0vsuL3MrKno+UPDn1C4EL1SS/4YoDayUQhAfhAMK3WQ9h87F44yKiI/+iKDRWcdcx2tGLVh"
        "xhGANCK0Lf5giqE/AbDKOM1qtCF5oKalLW2zSRJeRhcv3bRY011sefIJ7RiGLg=="
    )
    row = migration.load_code(zlib.decompress(base64.b64decode(stored)))
    assert (type(row).__name__, row.n) == ("Row", 1)


def test_a_function_with_large_tables_replays(state):
    rows, weights = {n: [n] for n in range(1000)}, np.ones(100_000)
    with pytest.raises(JobError):
        Pipeline.from_items([0]).map(lambda n: rows[7][0] * int(weights[-1]) / n).collect()
    record = load(None, state)
    assert record.format == 2
    (stored,) = pickle.loads(record.pickles["functions"])
    assert pickling.load_code(stored)(2) == 3.5
