"""Random pipelines and settings, held to a plain-Python model."""

from collections import Counter
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

import flowmr
from flowmr import Pipeline, agg


class Step(NamedTuple):
    """Takes and gives pairs of a key and an int. `ordered`: whether its output has a defined order."""

    name: str
    build: object
    model: object
    ordered: bool | None = None
    """`None`: as its input."""
    needs_order: bool = False

    def __repr__(self):
        return self.name


def groups(pairs):
    found = {}
    for key, value in pairs:
        found.setdefault(key, []).append(value)
    return found


def per_key(f):
    return lambda pairs: [(key, f(values)) for key, values in groups(pairs).items()]


def fingerprint(values):
    """Depends on the order of the values."""
    return sum(position * value for position, value in enumerate(values, 1)) % 1009


def twice(pair):
    yield pair
    yield pair[1] % 3, 1


def explode(key, values):
    for value in sorted(values)[:2]:
        yield key, value


def joined(how, left, right):
    lefts, rights = groups(left), groups(right)
    if how in ("semi", "anti"):
        return [(key, value) for key, value in left if (key in rights) == (how == "semi")]
    no_left = [None] if how in ("right", "outer") else []
    no_right = [None] if how in ("left", "outer") else []
    sides = [(key, lefts.get(key, no_left), rights.get(key, no_right)) for key in lefts | rights]
    return [(key, encode((a, b))) for key, some, others in sides for a in some for b in others]


def encode(match):
    return match if isinstance(match, int) else 3 * (match[0] or -7) + (match[1] or -11)


def join_step(how, other):
    def build(pairs):
        return pairs.join(Pipeline.from_items(other), how).map_values(encode)

    return Step(f"join {how} {other}", build, lambda pairs: joined(how, pairs, other), ordered=False)


def cogroup_model(pairs):
    odd = groups(pair for pair in pairs if pair[1] % 2)
    return [(key, 100 * len(values) + sum(odd.get(key, []))) for key, values in groups(pairs).items()]


STEPS = [
    Step("map", lambda p: p.map(lambda r: (r[0], r[1] + 1)), lambda m: [(k, v + 1) for k, v in m]),
    Step("yielding map", lambda p: p.map(twice), lambda m: [out for r in m for out in twice(r)]),
    Step(
        "map to a generator", lambda p: p.map(lambda r: twice(r)), lambda m: [o for r in m for o in twice(r)]
    ),
    Step(
        "flat_map",
        lambda p: p.flat_map(lambda r: [r] * (r[1] % 3)),
        lambda m: [r for r in m for _ in range(r[1] % 3)],
    ),
    Step("filter", lambda p: p.filter(lambda r: r[1] % 4), lambda m: [r for r in m if r[1] % 4]),
    Step(
        "skipping map",
        lambda p: p.map(lambda r: (r[0], 60 // (r[1] % 5)), on_error="skip"),
        lambda m: [(k, 60 // (v % 5)) for k, v in m if v % 5],
    ),
    Step("map_values", lambda p: p.map_values(lambda v: v * 2), lambda m: [(k, v * 2) for k, v in m]),
    Step(
        "key_by",
        lambda p: p.values().key_by(lambda v: (v % 2, str(v % 3))),
        lambda m: [((v % 2, str(v % 3)), v) for _, v in m],
    ),
    Step("map_batches", lambda p: p.map_batches(list, size=3), list),
    Step("map_partitions", lambda p: p.map_partitions(list), list),
    Step("cache", lambda p: p.cache(), list),
    Step("union", lambda p: p.union(p.map_values(abs)), lambda m: m + [(k, abs(v)) for k, v in m]),
    Step(
        "iterate",
        lambda p: p.iterate(lambda each: each.map_values(lambda v: v - 1), 2),
        lambda m: [(k, v - 2) for k, v in m],
    ),
    Step("repartition", lambda p: p.repartition(3), list, False),
    Step("combine sum", lambda p: p.combine(sum), per_key(sum), False),
    Step("combine min", lambda p: p.combine(min), per_key(min), False),
    Step("combine function", lambda p: p.combine(lambda a, b: b), per_key(lambda vs: vs[-1]), False, True),
    Step(
        "combine list", lambda p: p.combine(list).map_values(fingerprint), per_key(fingerprint), False, True
    ),
    Step(
        "combine several",
        lambda p: p.combine((max, agg.count_distinct)).map_values(sum),
        per_key(lambda vs: max(vs) + len(set(vs))),
        False,
    ),
    Step(
        "combine, group, reduce",
        lambda p: p.combine(max).group_by_key().reduce(lambda k, vs: 10 * vs[0] + len(vs)),
        per_key(lambda vs: 10 * max(vs) + 1),
        False,
    ),
    Step("group", lambda p: p.group_by_key().map_values(fingerprint), per_key(fingerprint), False, True),
    Step(
        "secondary sort",
        lambda p: p.group_by_key(sort_by=lambda v: v % 3, reverse=True).reduce(lambda k, vs: fingerprint(vs)),
        per_key(lambda vs: fingerprint(sorted(vs, key=lambda v: v % 3, reverse=True))),
        False,
        True,
    ),
    Step(
        "yielding reduce",
        lambda p: p.group_by_key().reduce(explode),
        lambda m: [out for group in groups(m).items() for out in explode(*group)],
        False,
    ),
    Step("count_by_key", lambda p: p.count_by_key(), per_key(len), False),
    Step("count_by_value", lambda p: p.keys().count_by_value(), per_key(len), False),
    Step("distinct", lambda p: p.distinct(), lambda m: list(dict.fromkeys(m)), False),
    Step(
        "cogroup",
        lambda p: p.cogroup(p.filter(lambda r: r[1] % 2)).map_values(
            lambda vs: 100 * len(vs[0]) + sum(vs[1])
        ),
        cogroup_model,
        False,
    ),
    Step("total sort", lambda p: p.sort_by(repr), lambda m: sorted(m, key=repr), True),
    Step(
        "stable sort",
        lambda p: p.sort_by(lambda r: r[1] % 2, reverse=True),
        lambda m: sorted(m, key=lambda r: r[1] % 2, reverse=True),
    ),
]

KEYS = st.sampled_from([0, 1, 2, -1, 2**70, "a", "b", "é", "", None, ("a", None), (0, "1"), b"a", 0.5])
PAIRS = st.lists(st.tuples(KEYS, st.integers(-20, 20)), max_size=40)
# A key of every kind, so that no join is refused for having none in common.
OTHER_SIDE = PAIRS.map(lambda pairs: [(1, 1), ("a", 2), ((0, "1"), 3), (("a", 1), 4), (b"a", 5), *pairs[:8]])
JOINS = st.builds(join_step, st.sampled_from(["inner", "left", "right", "outer", "semi", "anti"]), OTHER_SIDE)
SETTINGS = st.fixed_dictionaries(
    {
        "partitions": st.none() | st.integers(1, 5),
        "split_size": st.none() | st.integers(150, 600),
        "memory": st.sampled_from(["1KB", "4KB", "256MB"]),
    }
)


def test_random_pipelines_match_the_model(backend):
    @settings(max_examples={"inline": 250, "local": 50}.get(backend, 25))
    @given(PAIRS, st.lists(st.sampled_from(STEPS) | st.sampled_from(STEPS) | JOINS, max_size=5), SETTINGS)
    def check(pairs, steps, chosen):
        pipeline, expected, ordered = Pipeline.from_items(pairs), pairs, True
        for step in steps:
            if ordered or not step.needs_order:
                pipeline, expected = step.build(pipeline), step.model(expected)
                ordered = ordered if step.ordered is None else step.ordered
        with flowmr.configure(max_rejected=1, **chosen):
            found = pipeline.collect()
        assert found == expected if ordered else Counter(found) == Counter(expected)

    check()


def test_random_split_sizes_and_partitions_count_the_same_words(backend, tmp_path):
    @settings(max_examples={"inline": 60}.get(backend, 8))
    @given(st.lists(st.text("ab é€", max_size=8), max_size=8), st.integers(3, 40), st.integers(1, 6))
    def check(lines, split_size, partitions):
        (tmp_path / "in.txt").write_text(
            "".join(f"{line}\r\n" for line in lines), encoding="utf-8", newline=""
        )
        with flowmr.configure(split_size=split_size, partitions=partitions):
            counts = Pipeline.read(tmp_path / "in.txt").flat_map(str.split).count_by_value().collect()
        assert sorted(counts) == sorted(Counter(" ".join(lines).split()).items())

    check()
