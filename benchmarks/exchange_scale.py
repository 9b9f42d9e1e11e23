"""Times an exchange of many splits by many partitions, and measures the driver's peak memory.

    python benchmarks/exchange_scale.py BACKEND [SIDE]

Every split sends records to every partition. Some tasks without an exchange give the cost of a task. The
rest of the exchange's time is put down to its blocks, with the records in them.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import flowmr
from flowmr import Pipeline
from flowmr.planner.sizing import band_for

KEYS_PER_PARTITION = 3
PLAIN_TASKS = 200


def measure(backend: str, side: int, folder: Path) -> None:
    keys = KEYS_PER_PARTITION * side

    def every_key(line: str) -> Iterator[tuple[int, int]]:
        for key in range(keys):
            yield key, int(line)

    def splits(count: int) -> Pipeline[str]:
        path = folder / f"{count}.txt"
        path.write_text("".join(f"{number:07}\n" for number in range(count)))
        return Pipeline.read(path)

    flowmr.configure(backend=backend, split_size=8, partitions=side)
    splits(20).collect()  # Starts the workers.

    start = time.perf_counter()
    splits(PLAIN_TASKS).map(int).collect()
    per_task = (time.perf_counter() - start) / PLAIN_TASKS

    start = time.perf_counter()
    result = splits(side).map(every_key).group_by_key().reduce(sum).write(folder / "out")
    seconds = time.perf_counter() - start
    written = [line for part in (folder / "out").glob("part-*") for line in part.read_text().splitlines()]
    assert sorted(written) == sorted(f"{key}\t{sum(range(side))}" for key in range(keys))

    tasks = sum(len(stage.tasks) for stage in result.stages)
    band = band_for(side, side)
    blocks = side * side if band == 1 else 2 * side * -(-side // band)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1 << 20 if sys.platform == "darwin" else 1 << 10
    )
    print(f"{backend}: {len(result.stages[0].tasks):,} splits x {side:,} partitions in {seconds:.1f} s")
    print(f"  {tasks:,} tasks at {per_task * 1e3:.2f} ms")
    print(f"  about {blocks:,} blocks at {(seconds - tasks * per_task) / blocks * 1e3:.2f} ms")
    print(f"  driver's peak memory: {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1000, Path(temporary))
