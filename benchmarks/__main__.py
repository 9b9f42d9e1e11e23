"""Times flowmr beside a tuned loop and its peers, and checks that all write the same lines."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.measure import Outcome, measure
from benchmarks.report import markdown, time_text
from benchmarks.results import Results, describe_setup
from benchmarks.schedule import PARTS, Schedule
from benchmarks.workloads import CONTENDERS, WORKLOADS
from flowmr.core.settings.machine import usable_cores


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if a contender failed or wrote the wrong lines. A missed target is only reported."""
    args = _parser().parse_args(arguments)
    path = args.results or args.data / "results.json"
    if (args.add or args.report) and not path.exists():
        raise SystemExit(f"There are no results in {path} yet: run without --add and --report first.")
    results = Results.load(path) if args.add or args.report else None
    sound = True
    if results is None or not args.report:
        setup = describe_setup(args.seed, args.scale, args.workers)
        results = results or Results(setup)
        if results.setup != setup:
            raise SystemExit(f"Cannot add to {path}: it was measured with {results.setup}, not {setup}.")
        inputs = Inputs(args.data.absolute(), args.seed, args.scale)
        schedule = Schedule(
            inputs, args.parts, args.workloads, args.contenders, args.workers, args.repeat, args.peer_timeout
        )
        sound = _run(schedule, results, path)
    print(markdown(results))
    if args.chart:
        from benchmarks.chart import draw

        draw(results, args.chart)
    return 0 if sound else 1


def _run(schedule: Schedule, results: Results, path: Path) -> bool:
    fresh: dict[str, list[Outcome]] = {}
    for case, trial in schedule:
        name = f"{case}/{trial.workload}/{trial.contender}"
        outcome = measure(trial)
        fresh.setdefault(name, []).append(outcome)
        results.runs.update(fresh)
        results.save(path)
        print(f"{name}: {time_text(outcome)} {outcome.detail}".rstrip(), file=sys.stderr)
    if not fresh:
        raise SystemExit("None of these contenders takes part in these workloads and parts.")
    print(f"Results are in {path}\n", file=sys.stderr)
    return not any(run.status in ("failed", "wrong output") for runs in fresh.values() for run in runs)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for option, choices in ("--workloads", tuple(WORKLOADS)), ("--contenders", CONTENDERS):
        add(option, type=_some_of(choices), default=choices, help=f"of {','.join(choices)} (default: all)")
    add("--parts", type=_some_of(PARTS), default=["main"], help=f"of {','.join(PARTS)} (default: main)")
    add("--repeat", type=_positive(int), default=3, help="runs of flowmr and its yardsticks (default: 3)")
    add("--peer-timeout", type=_positive(float), default=180, help="in seconds (default: 180)")
    add("--workers", type=_positive(int), default=usable_cores(), help="(default: the usable cores)")
    add("--scale", type=_positive(float), default=1.0, help="multiplies the inputs' sizes (default: 1)")
    add("--seed", type=int, default=0)
    data = Path(tempfile.gettempdir(), "flowmr-bench")
    add("--data", type=Path, default=data, help="where inputs are kept (default: %(default)s)")
    add("--results", type=Path, help="the JSON file to write (default: results.json under --data)")
    add("--add", action="store_true", help="keep what the results file holds, unless it is measured again")
    add("--report", action="store_true", help="measure nothing: print and draw the results file")
    add("--chart", type=Path, help="an .svg or .png file to draw")
    return parser


def _some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in choices]:
            raise argparse.ArgumentTypeError(f"there is no {unknown[0]!r}; choose from {','.join(choices)}")
        return [name for name in choices if name in chosen]

    return names


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise ValueError
        return value

    return positive_number


if __name__ == "__main__":
    sys.exit(main())
