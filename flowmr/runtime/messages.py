"""What the driver and a task say to each other, pickled, through a backend that never looks inside."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from flowmr.core.capture import Function, Snapshot
from flowmr.core.chunks import Place
from flowmr.io.source import Split
from flowmr.plan.ops import Label, Op
from flowmr.runtime.logs import LogSettings

LARGEST_KEYS = 5


class Lane(NamedTuple):
    """One feed of a stage, without the stages behind it."""

    head: Op
    steps: tuple[Op, ...]


def functions_of(op: Op) -> list[Function]:
    return [value for value in vars(op).values() if isinstance(value, Function)]


class Seeds(NamedTuple):
    """A stage's seeds for the random generators that its functions reach without capturing them."""

    process: Mapping[str, bytes]
    states: Mapping[str, Any]
    """The driver's, of the generators of `random` and `numpy.random`."""
    modules: Mapping[str, Mapping[tuple[str, int], bytes]]
    """For each of the user's modules. See `generators_in`."""
    other: bytes
    """For a module's generator that the driver does not have."""


@dataclass(frozen=True)
class Program:
    """What all tasks of a stage share."""

    group: str
    lanes: Sequence[Lane]
    output: Op
    memory: int
    temp_dir: str | None
    params: Snapshot = field(repr=False)
    side: int = 0
    """Which input of the output's exchange this stage is."""
    partitions: int = 1
    """How many partitions the output is cut into."""
    band: int = 1
    """How many neighbouring partitions share a block."""
    is_large: bool = False
    """Whether its input is large enough to pay for importing NumPy and Arrow."""
    bounds: Any = None
    """A sort's ranges."""
    bars_shown: bool = False
    seeds: Seeds = field(default=Seeds({}, {}, {}, b""), repr=False)
    logs: LogSettings | None = None


class Input(NamedTuple):
    """A block that a task reads: its index among the task's inputs, and what it must sum to."""

    position: int
    checksum: int


@dataclass(frozen=True)
class Spec:
    """What one task is to do."""

    partition: int
    attempt: int
    lane: int
    splits: Sequence[Split]
    first_split: int
    """The number of its first split within the stage."""
    first_record: int
    """How many records come before its own, where a `Sample` needs to know."""
    ports: Sequence[Sequence[Input]]
    """Its blocks: those of each side of the lane's head, then those of each broadcast table."""


class Extent(NamedTuple):
    """What a split turned out to cover. See `Reading`."""

    lines: int
    began: int | None
    ended: int | None


class Rejection(NamedTuple):
    step: str
    place: Place
    record: Any
    error: str


@dataclass
class Failure:
    """Why a task stopped. Values that may not unpickle elsewhere travel as bytes, beside their text."""

    kind: Literal["step", "engine", "transient", "block"]
    summary: str
    """The exception's type and message."""
    exception: bytes | None = None
    traceback: str = ""
    """The user's own frames, ready to print."""
    op: Op | None = None
    place: Place = field(default_factory=Place)
    """Its key is left out: that is in `key`."""
    key: bytes | None = None
    key_text: str = ""
    record: bytes | None = None
    """What the step was called with; for a reducer, `(key, values)`."""
    record_text: str | None = None
    call: tuple[str, bytes | None] | None = None
    """For a combiner: the method that failed, and its arguments."""
    input_file: str | None = None
    lost_input: int = -1
    holder_gone: bool = False


@dataclass
class Report:
    """What a task did. Apart from `blocks` and `value`, its size does not depend on the data."""

    worker: str = ""
    started: float = 0.0
    finished: float = 0.0
    blocks: list[tuple[int, int]] = field(default_factory=list)
    """The channel and checksum of each block, in order."""
    value: Any = None
    """A sink's receipt, or a sort's sample, pickled."""
    records_in: int = 0
    records_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    weight_out: int = 0
    spilled: int = 0
    extents: list[Extent] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    attempted: Counter[Label] = field(default_factory=Counter)
    rejected: Counter[Label] = field(default_factory=Counter)
    """Per step with `on_error="skip"`: the records that it got, and those that it set aside."""
    first_rejection: dict[Label, str] = field(default_factory=dict)
    key_kinds: dict[tuple[int, int], set[Any]] = field(default_factory=dict)
    """The kinds of key seen on each side of a join, by the serial of its label."""
    largest_keys: list[tuple[float, str]] = field(default_factory=list)
    """As `(size, repr)`. `key_measure` says what the size is of."""
    key_measure: str = ""
    step_seconds: dict[Label, float] = field(default_factory=dict)
    """Where the sampler found the task."""
    drew_from: set[str] = field(default_factory=set)
    """Which of the process's own random generators it used."""
    failure: Failure | None = None
