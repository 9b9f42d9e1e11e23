"""The failure records of release 0.1.0 replay, though their pickles name its modules and accumulators."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from command_line import python

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the samples hold code that only Python 3.11 can load"
)

FAILURES = Path(__file__).with_name("version_1") / "failures"
ERRORS = json.loads((FAILURES / "errors.json").read_text())
SCRIPT = (FAILURES.parent / "scripts" / "failing.py").read_text()
# The one error that has been reworded since.
ERRORS["mean_merge"] = (
    "TypeError: float and Decimal values cannot be added to each other. Convert them to one type"
)

# One child makes all the replays: each changes the process that it runs in, and a process for each is slow.
REPLAY_EACH = """
import contextlib, io, json, runpy, sys
outcomes = []
for id in sys.argv[1:]:
    sys.argv[1:] = "replay", id
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
        try:
            runpy.run_module("flowmr", run_name="__main__")
        except SystemExit as exit:
            outcomes.append((exit.code, printed.getvalue()))
print(json.dumps(outcomes))
"""


def replay(names, folder, script=None):
    """The exit code and output of `flowmr replay` for each sample."""
    (folder / "failures").mkdir(0o700)
    ids = [f"{number:06x}" for number in range(len(names))]
    for name, id in zip(names, ids, strict=True):
        # A copy is new, so it is not pruned for its age.
        shutil.copyfile(FAILURES / f"{name}.zip", folder / "failures" / f"{id}.zip").chmod(0o600)
    if script:
        (folder / "failing.py").write_text(script)
    done = python("-c", REPLAY_EACH, *ids, cwd=folder, env={"FLOWMR_STATE_DIR": folder})
    return dict(zip(names, json.loads(done.stdout), strict=True))


@pytest.fixture(scope="module", params=[None, SCRIPT], ids=["script gone", "script present"])
def replays(request, tmp_path_factory):
    return replay(list(ERRORS), tmp_path_factory.mktemp("replays"), request.param)


@pytest.mark.parametrize("name", ERRORS)
def test_the_call_fails_as_it_did_in_the_job(replays, name):
    code, printed = replays[name]
    assert (code, printed.splitlines()[-1]) == (1, ERRORS[name]), printed


def test_a_mended_script_goes_on_from_the_stored_accumulators(tmp_path):
    mended = SCRIPT.replace('raise ValueError(f"refused {arguments!r}")', "return None")
    outcomes = replay(
        [f"every_aggregator_{method}" for method in ("add", "merge", "finish")], tmp_path, mended
    )
    assert [code for code, _ in outcomes.values()] == [0, 0, 0], outcomes
    assert outcomes["every_aggregator_finish"][1].endswith(
        "It returns (9, 1, 5, 3, [1, 3, 5], {1, 3, 5}, 9, 3, 3.0, 2.0, 3, [5, 3], [1], 15, 7, "
        "{'least': 1, 'mean': 3.0}, 3)\n"
    )
