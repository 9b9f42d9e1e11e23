"""The bundles of release 0.1.0 run, with their modules, data files and defaults."""

from pathlib import Path

import pytest

from command_line import python
from flowmr import Pipeline


@pytest.mark.parametrize("launcher", [(), ("-m", "flowmr", "run")], ids=["python", "flowmr run"])
@pytest.mark.parametrize(
    ("bundle", "part", "records"),
    [
        ("script.pyz", "part-00000", ["rain\t2", "hills\t1"]),
        ("settings_file.pyz", "part-00000.kv", [("rain", 2), ("hills", 1), ("fog", 1)]),
    ],
)
def test_a_bundle_runs(version_1, inline, launcher, bundle, part, records):
    Path("lines.txt").write_text("the rain in the hills\nrain on fog\n")
    python(*launcher, version_1 / "bundles" / bundle, "lines.txt", "out")
    assert Pipeline.read(f"out/{part}").collect() == records
