"""What is usual at a place and time of day, given what it saw then on other days.

It is the mean of the ordinary days: those within chance of a quiet one. So whatever happens every day, such as a shift
change, is usual, while a venue that is dark on one evening in five keeps its quiet evenings as the rule.
"""

import math

import numpy as np

from dense.core.arrays import Floats, Ints
from dense.core.compiled import called_part, inlined_part, lean_kernel, variable

OTHER_KIND, SAME_KIND, SAME_WEEKDAY, NEARBY = 0, 1, 2, 4  # flags: how another day resembles the one that is judged

ENOUGH_DAYS = 3  # of one kind, to do without the other

_QUIET = 6  # the quiet day is a sixth of the way up, and is the quietest only among two or fewer
_LASTING_DAYS = 7  # of one kind in a row, after which a change is taken to last
_CHANCE = 2.4  # between the roots of two counts: about five standard deviations
_DARK = 4  # a venue in use sees over so many times what it does when it is dark


def likeness(days: Ints, rests: Ints, day: int, rest: bool) -> Ints:
    """How each of `days`, of which some are `rests`, resembles one day."""
    alike: Ints = (rests == rest) * (SAME_KIND + SAME_WEEKDAY * ((days - day) % 7 == 0))
    rows = np.flatnonzero(alike)
    alike[rows[np.argsort(np.abs(days[rows] - day), kind="stable")[:_LASTING_DAYS]]] += NEARBY
    return alike


@inlined_part
def insert_sorted(values: Floats, count: int, value: float) -> None:
    """Insert a value among the first `count`, which are in order."""
    while count and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


@inlined_part
def is_event(count: float, usual: float) -> bool:
    """Whether a count is beyond chance, and several times the usual, as a venue's is when it is in use."""
    return count > _DARK * usual and math.sqrt(count) > math.sqrt(usual + 0.375) + _CHANCE


@inlined_part
def _ordinary_mean(counts: Floats, alike: Ints, least: int, ranked: Floats) -> tuple[float, int]:
    """The mean of the ordinary days among those that are at `least` so alike, and how many days were observed."""
    days = 0
    for day in range(len(counts)):
        if alike[day] >= least and not math.isnan(counts[day]):
            insert_sorted(ranked, days, counts[day])
            days += 1
    if not days:
        return 0.0, 0
    root, total, ordinary = math.sqrt(ranked[max(days // _QUIET, days > 2)] + 0.375) + _CHANCE, 0.0, 0
    while ordinary < days and ranked[ordinary] <= root * root:
        total += ranked[ordinary]
        ordinary += 1
    return total / ordinary, days


@inlined_part
def _least(counts: Floats, alike: Ints, flag: int) -> tuple[float, int]:
    """The least count of the days that have a flag, and how many of those were observed."""
    least, days = np.inf, 0
    for day in range(len(counts)):
        if alike[day] & flag and not math.isnan(counts[day]):
            least, days = min(least, counts[day]), days + 1
    return least, days


@inlined_part
def _stands_out(count: float, counts: Floats, alike: Ints, flag: int) -> bool:
    """Whether over two in three of the days that lack a flag saw less than half of a count."""
    quieter = 0
    for day in range(len(counts)):
        if not alike[day] & flag and not math.isnan(counts[day]):
            quieter += 1 if 2 * counts[day] < count else -2
    return quieter > 0


@called_part
def usual_count(counts: Floats, alike: Ints, ranked: Floats) -> float:
    """The usual count, from each other day's, which is NaN if it was not observed. `ranked` is room to work in.

    Days of the other kind help out until there are three of this kind. The rarer kind of day, or a weekday, has a
    routine of its own only if it stands out from the other days: a venue that is in use on those too keeps its dark
    evenings as the rule. A weekday must also have been busy in every other week, of at least two. What all the nearest
    days have seen is a lasting change.
    """
    usual, days = _ordinary_mean(counts, alike, variable(SAME_KIND), ranked)
    if days < ENOUGH_DAYS or (2 * days < len(counts) and usual > _DARK):
        overall, all_days = _ordinary_mean(counts, alike, variable(OTHER_KIND), ranked)
        if 2 * days < all_days and _DARK * overall < usual and not _stands_out(usual, counts, alike, SAME_KIND):
            return overall
        if days < ENOUGH_DAYS:
            return max(usual, overall)
    lately, days = _least(counts, alike, NEARBY)
    if days >= _LASTING_DAYS - 1:
        usual = max(usual, lately)
    weekly, weeks = _least(counts, alike, SAME_WEEKDAY)
    return weekly if weeks >= 2 and weekly > usual and _stands_out(weekly, counts, alike, SAME_WEEKDAY) else usual


def usual_counts(counts: Floats, alike: Ints) -> Floats:
    """`usual_count` for each row of a table that has a column for each day."""
    usual = np.empty(len(counts))
    _usual_counts(counts, alike, np.empty(len(alike)), usual)
    return usual


@lean_kernel
def _usual_counts(counts: Floats, alike: Ints, ranked: Floats, usual: Floats) -> None:
    for row in range(len(counts)):
        usual[row] = usual_count(counts[row], alike, ranked)
