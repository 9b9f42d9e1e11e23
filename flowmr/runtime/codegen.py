"""Writes the source of one loop that does a run of record-wise steps, with no call into flowmr per record.

For `map(words)` in front of a list it is, in essence:

    for r0 in records:
        for r1 in f0(r0):
            out.append(r1)
"""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from flowmr.core.capture import Function
from flowmr.plan import ops
from flowmr.runtime.failures import MethodCall
from flowmr.runtime.sharing import Sharing

Record = tuple[str] | tuple[str, str]
"""The variable that holds the current record or, for a pair that is not built yet, the two that do."""


class Blame(NamedTuple):
    """Whose fault an error on some line is, and which variables held the record."""

    op: ops.Op
    record: Record


@dataclass(frozen=True)
class Tail:
    """What the loop does with each record that reaches its end.

    `lines` may use `{record}`, or `{key}` and `{value}`. A line such as `WEIGH {value}` takes the value's
    weight from `room`. With `fills_out`, they append to the list `out`, and the loop yields whenever that
    holds `limit` items or `room` is used up. Otherwise they yield by themselves.
    """

    op: ops.Op
    lines: str
    fills_out: bool = True
    may_change_records: bool = False
    """Whether it hands them to the user's code."""
    failed_call: Callable[[Any], MethodCall] | None = None
    """The call into an aggregator that `lines` make for a record."""


APPEND = "out.append({record})"

_WEIGH = """
if type(X) is str: room -= 64 + len(X)
elif type(X) is float: room -= 32
else:
 room -= weigh(X, views)
 if views: X = without_views(X)
"""


class LoopSource:
    """The loop over the records that enter step number `first`. `sharing` says where they are copied."""

    def __init__(self, steps: Sequence[ops.RecordStep], first: int, tail: Tail, sharing: Sharing) -> None:
        self.blames: dict[int, Blame] = {}
        self._lines = ["def loop(records):", " global room", " try:", f"  for r{first} in records:"]
        self._depth = 3
        self._tail = tail
        self._sharing = sharing
        self._weighs = tail.fills_out and not sharing.facts.bounded
        self._blame: Blame | None = None
        self._pause_if_full("marks.append(size)" if first == 0 else None)
        record: Record = (f"r{first}",)
        for number in range(first, len(steps)):
            step = steps[number]
            self._blame = Blame(step, record)
            if sharing.copies_before(number):
                self._snapshot(record)
            if number == len(steps) - 1 and tail.lines == APPEND and self._extend(step, number, record):
                break
            record = self._step(step, number, record)
        else:
            self._blame = Blame(tail.op, record)
            self._finish(record, len(steps))
        self._lines += [" except GeneratorExit: raise", " except BaseException as error:"]
        self._lines += ["  raise explain(error, locals())", " yield from ()"]

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def _step(self, step: ops.RecordStep, number: int, record: Record) -> Record:
        f, result, key, value = f"f{number}", f"r{number + 1}", f"k{number + 1}", f"v{number + 1}"
        whole = _whole(record)
        match step:
            case ops.Call(skip=True) | ops.FlatMap():
                return self._each(result, f"{f}({whole})" if _is_safe(step) else f"items_of({f}({whole}))")
            case ops.Filter():
                self._write(f"if not {f}({whole}): continue")
                return record
            case ops.Sample():
                self._write(f"if {f}() >= {step.fraction!r}: continue")
                return record
            case ops.Map():
                return self._call(step, number, result, f"{f}({whole})", lambda many: many)
            case ops.KeyBy():
                self._write(f"{key} = {f}({whole})")
                if isinstance(step.value, Function) and self._sharing.copies_before(number, own=True):
                    self._snapshot((key,))
                self._write(f"{value} = {whole}" if step.value is None else f"{value} = g{number}({whole})")
                return key, value
        key, old = self._unpack(record, number)
        match step:
            case ops.Pick():
                return (key if step.part == "key" else old,)
            case ops.MapValues():
                self._call(step, number, value, f"{f}({old})", lambda many: f"zip(repeat({key}), {many})")
            case ops.Reduce():
                self._call(step, number, value, f"{f}({key}, {old})", lambda many: many)
                if step.function.yields:
                    return (value,)
            case _:
                self._write(f"{value} = {f}({old})")
        return key, value

    def _call(
        self, step: ops.Call, number: int, result: str, call: str, spread: Callable[[str], str]
    ) -> Record:
        """Return gives one record and yield gives many. A returned generator goes to a loop of its own."""
        if step.function.yields:
            return self._each(result, call)
        self._write(f"{result} = {call}")
        self._write(f"if type({result}) is Generator:")
        self._write(f" yield from loop_from({number + 1})({spread(result)})\n continue")
        return (result,)

    def _each(self, result: str, many: str) -> Record:
        self._write(f"for {result} in {many}:")
        self._depth += 1
        self._pause_if_full()
        return (result,)

    def _extend(self, step: ops.RecordStep, number: int, record: Record) -> bool:
        """A last `flat_map` that returns a list adds it in one call."""
        looks_at_each = self._weighs or self._sharing.copies_before(number + 1)
        if not isinstance(step, ops.FlatMap) or _is_safe(step) or looks_at_each:
            return False
        self._write(f"many = f{number}({_whole(record)})")
        self._write("if type(many) is list:\n out.extend(many)\n continue")
        self._finish(self._each("last", "items_of(many)"), number + 1)
        return True

    def _finish(self, record: Record, number: int) -> None:
        copies = self._sharing.copies_before(number)
        parts: Record = self._unpack(record, number) if "{key}" in self._tail.lines else record
        if copies and parts == record:
            self._snapshot(record)
        elif copies:  # the two variables must not look like other holders of the pair's halves
            key, value, pair = parts[0], parts[-1], record[0]
            self._write(f"if type({key}) not in ATOMS or type({value}) not in ATOMS:")
            self._write(f" box = [{pair}]; {key} = {value} = {pair} = None")
            self._write(f" {key}, {value} = {pair} = snapshot(box)")
        lines = "".join(f"WEIGH {part}\n" for part in parts if self._weighs)
        lines += self._tail.lines.format(record=_whole(record), key=parts[0], value=parts[-1])
        for line in lines.splitlines():
            indent, weighs, variable = line.partition("WEIGH ")
            self._write(textwrap.indent(_WEIGH.replace("X", variable), indent) if weighs else line)

    def _snapshot(self, record: Record) -> None:
        for part in record:
            self._write(
                f"if type({part}) not in ATOMS: box = [{part}]; {part} = None; {part} = snapshot(box)"
            )

    def _unpack(self, record: Record, number: int) -> tuple[str, str]:
        if len(record) == 2:
            return record
        # Unpacking alone would take the text "ab" for a pair.
        self._write(f"if type({record[0]}) is not tuple: require_pair({record[0]})")
        self._write(f"try: a{number}, b{number} = {record[0]}\nexcept ValueError: require_pair({record[0]})")
        return f"a{number}", f"b{number}"

    def _pause_if_full(self, otherwise: str | None = None) -> None:
        if not self._tail.fills_out:
            return
        no_room = " or room < 0" if self._weighs else ""
        self._write(f"if (size := len(out)) >= limit{no_room}: yield")
        if otherwise:
            self._write(f"else: {otherwise}")

    def _write(self, code: str) -> None:
        for line in code.strip("\n").split("\n"):
            self._lines.append(" " * self._depth + line)
            if self._blame:
                self.blames[len(self._lines)] = self._blame


def _whole(record: Record) -> str:
    return record[0] if len(record) == 1 else f"({record[0]}, {record[1]})"


def _is_safe(step: ops.Call) -> bool:
    """Whether what it returns is known to be an iterable of records."""
    return step.skip or step.function.yields
