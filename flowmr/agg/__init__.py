"""Ready-made aggregators for `combine`, `reduce` and `aggregate`.

The numeric ones and the counts skip `None`; `min`, `max` and `top` skip NaN too. With nothing left, a count
is 0 and the others give `None`.

>>> mean.of([1, None, 2]), count.of([1, None, 2]), max.of([None]), top(2).of([3, 9, 4])
(1.5, 2, None, [9, 4])
"""

from flowmr.agg.base import Aggregator
from flowmr.agg.collecting import CountDistinct, ToList, Top, ToSet
from flowmr.agg.folding import Fold
from flowmr.agg.moments import Mean, Stdev
from flowmr.agg.numeric import Count, Max, Min, Sum

sum = Sum()
min = Min()
max = Max()
count = Count()
mean = Mean()
stdev = Stdev()
to_list = ToList()
to_set = ToSet()
count_distinct = CountDistinct()
top = Top
fold = Fold

__all__ = [
    "Aggregator",
    "count",
    "count_distinct",
    "fold",
    "max",
    "mean",
    "min",
    "stdev",
    "sum",
    "to_list",
    "to_set",
    "top",
]
