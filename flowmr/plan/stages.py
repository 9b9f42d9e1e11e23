"""Cuts a plan into stages. Within a stage, records flow from step to step without leaving their task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowmr.plan import ops
from flowmr.plan.nodes import Node, inputs_first, walk

MOST_FUSED = 12
"""How many record-wise steps make one loop. Python allows twenty nested blocks."""
_DEEPEST_STAGE = 48


@dataclass(frozen=True, eq=False)
class Feed:
    """One way into a stage: where records come from, and the steps that they pass.

    The `head` is a `Read`, a `Store` or `Cache` whose blocks are read back, or an exchange; `stages` produce
    its blocks, one per side. Or it is a `Sample`, which reads again what its one stage has counted.
    """

    head: ops.Op
    stages: tuple["Stage", ...] = ()
    steps: tuple[ops.Op, ...] = ()

    def then(self, *steps: ops.Op) -> "Feed":
        return replace(self, steps=(*self.steps, *steps))


@dataclass(frozen=True, eq=False)
class Stage:
    """Feeds, several after a union, whose records all end in `output`, as its input number `side`."""

    feeds: tuple[Feed, ...]
    output: ops.Op
    side: int = 0

    @property
    def inputs(self) -> list["Stage"]:
        return [stage for feed in self.feeds for stage in feed.stages]


def cut(roots: Sequence[Node]) -> list[Stage]:
    """The last stage of each root. A node with several consumers is stored, so that it is computed once."""
    nodes = walk(roots)
    consumers = Counter(needed for node in nodes for needed in node.needs)
    feeds: dict[Node, tuple[Feed, ...]] = {}
    last: dict[Node, Stage] = {}
    for node in nodes:
        inputs = [feeds[needed] for needed in node.needs]
        if node in roots:
            last[node] = Stage(inputs[0], node.op)
            continue
        feeds[node] = _feeds_of(node.op, inputs)
        if consumers[node] > 1 and not _can_be_read_again(feeds[node]):
            feeds[node] = _stored(feeds[node], ops.Store(ops.Label("store for branches")))
    return [last[root] for root in roots]


def all_stages(last: Sequence[Stage]) -> list[Stage]:
    return inputs_first(last, lambda stage: stage.inputs)


def reads_columns(head: ops.Op, steps: Sequence[ops.Op], output: ops.Op) -> bool:
    """Whether only named columns of the source matter, so that a table needs no Python rows."""
    match head, steps, output:
        case ops.Read(skip=False), [ops.KeyBy(key=key, value=value)], ops.Combine(whole=False):
            return isinstance(key, str | tuple) and isinstance(value, str | tuple)
    return False


def _feeds_of(op: ops.Op, inputs: list[tuple[Feed, ...]]) -> tuple[Feed, ...]:
    match op:
        case ops.Read():
            return (Feed(op),)
        case ops.Union():
            return tuple(feed for feeds in inputs for feed in feeds)
        case ops.Cache():
            return _stored(inputs[0], op) if inputs else (Feed(op),)
        case ops.Sort():
            return (Feed(op, (Stage(_rereadable(inputs[0]), op),)),)
        case ops.Sample():
            return (
                Feed(op, (Stage(_rereadable(inputs[0]), ops.CountAhead(ops.Label("count for sampling"))),)),
            )
        case ops.Exchange():
            return (Feed(op, tuple(Stage(feeds, op, side) for side, feeds in enumerate(inputs))),)
    deep = any(_depth(feed.steps) >= _DEEPEST_STAGE for feed in inputs[0])
    feeds = _stored(inputs[0], ops.Store(ops.Label("store between many steps"))) if deep else inputs[0]
    return tuple(feed.then(op) for feed in feeds)


def _depth(steps: Sequence[ops.Op]) -> float:
    """How many generators a task would nest. Python's stack has room for only so many."""
    return sum(1 / MOST_FUSED if isinstance(step, ops.RecordStep) else 1 for step in steps)


def _rereadable(feeds: tuple[Feed, ...]) -> tuple[Feed, ...]:
    """A sort or a sample looks at its input before it takes it, and no step may run twice for that."""
    if all(isinstance(feed.head, ops.Read | ops.Store | ops.Cache) and not feed.steps for feed in feeds):
        return feeds
    return _stored(feeds, ops.Store(ops.Label("store for a second pass")))


def _can_be_read_again(feeds: tuple[Feed, ...]) -> bool:
    """Groups are gathered anew for each branch, since one may be too large to store as a record."""
    heads = ops.Store | ops.Cache | ops.Group | ops.CoGroup
    head, steps = feeds[0].head, feeds[0].steps
    return len(feeds) == 1 and isinstance(head, heads) and all(isinstance(s, ops.SortValues) for s in steps)


def _stored(feeds: tuple[Feed, ...], op: ops.Op) -> tuple[Feed, ...]:
    return (Feed(op, (Stage(feeds, op),)),)
