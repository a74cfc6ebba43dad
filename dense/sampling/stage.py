"""The last step in closing a period: gather each event's members in one region, and choose its representatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dense.core.arrays import Floats, Ints, distinct, find
from dense.core.codec import storable
from dense.core.fixes import Fixes
from dense.core.units import Budget
from dense.events.published import NO_EVENT, Kind, Period, Samples, Sightings
from dense.regions.exchange import Region, Stage
from dense.sampling.design import Method, quotas
from dense.sampling.groups import Candidates, Picks, choose

Chooser = Callable[[Candidates, Ints], Stage[Picks]]  # is given the members, and each group's quota

_OVERLOAD = 1.25  # an event stays where most of its members are, up to this multiple of that region's fair share


@storable("sampling.Choice")
@dataclass(frozen=True, eq=False)
class Choice:
    samples: Samples  # in order of event
    stand_in: Ints  # per sample, a similar device to ask if it stays silent; its own device if there is none

    @classmethod
    def empty(cls) -> "Choice":
        ints, floats = np.empty(0, np.int64), np.empty(0)
        return cls(Samples(ints, ints, floats, floats, floats), ints)


def sample_events(
    region: Region,
    *,
    period: Period | None,
    present: Fixes,
    event: Ints,
    budget: Budget | None,
    method: Method = "balanced",
    all_events: bool = False,
    preference: Callable[[Ints], Floats] | None = None,
    spare: Sequence[float] | None = None,
    eps_m: float | None = None,
    stand_ins: bool = False,
    chooser: Chooser | None = None,
) -> Stage[Choice]:
    """Give the coordinator the period's representatives, the same under any plan. The others get none.

    `event` has a value for each of this region's present devices, and `preference` (see `dense.sample`) gives one for
    some of their rows. `period`, `budget`, `all_events` and `spare` are read on the coordinator only. `spare` is each
    region's free capacity, in any one unit. A budget in percent is a share of the members of the events that it goes
    to. A `chooser` picks in place of the `method`.
    """
    rows = np.flatnonzero(event != NO_EVENT)
    if region.count == 1 and not len(rows):  # among several regions, each must make every round
        return Choice.empty()
    welcome = np.ones(len(rows)) if preference is None else preference(rows)
    held, local = _numbered(event[rows])
    counts = yield from region.gather([held, np.bincount(local), np.bincount(local, welcome > 0).astype(np.int64)])

    plan = None
    if region.coordinates:
        assert period is not None and budget is not None
        plan = _assign(counts, period, budget, all_events, spare)
    events, quota, home = yield from region.broadcast(plan)

    group = find(events, held)[local]
    parcels = {}
    for to in np.unique(home).tolist():
        sent = np.flatnonzero(np.append(home == to, False)[group])
        own = rows[sent]
        speed = present.speed[own].astype(np.float64)
        parcels[to] = Candidates(
            group[sent], present.device[own], present.lat[own], present.lon[own], speed, welcome[sent]
        )
    received = yield from region.exchange(parcels)

    choice = Choice.empty()
    if received:
        members = Candidates.concat(list(received.values()))
        quota = np.where(home == region.index, quota, 0)
        if chooser is None:
            picks = choose(members, quota, method, eps_m=eps_m, stand_ins=stand_ins)
        else:
            picks = yield from chooser(members, quota)
        chosen = members.take(picks.row)
        samples = Samples(events[chosen.group], chosen.device, picks.weight, chosen.lat, chosen.lon)
        choice = Choice(samples, members.device[picks.stand_in])
    choice = _join((yield from region.gather(choice)))
    if region.coordinates and period is not None and method != "kde":
        _stretch_weights(choice.samples, period.sightings)
    return choice


def _numbered(events: Ints) -> tuple[Ints, Ints]:
    """The distinct events in order, and each one's row among them. A table by their last bits spares most a search."""
    held = distinct(events)
    table = np.zeros(16 << len(held).bit_length(), np.int64)
    table[held & len(table) - 1] = np.arange(len(held))
    rows = table.take(events & len(table) - 1)
    (others,) = (held.take(rows) != events).nonzero()
    rows[others] = held.searchsorted(events[others])
    return held, rows


def _stretch_weights(samples: Samples, seen: Sightings) -> None:
    """A surge's devices are sampled as the surge, yet count in the size of the event around it. Make up for them."""
    events, group = np.unique(samples.event, return_inverse=True)
    order = np.argsort(seen.event)
    sizes = seen.size[order[find(seen.event[order], events)]]
    samples.weight[:] *= (sizes / np.bincount(group, samples.weight))[group]


def _assign(
    counts: list[list[Ints]], period: Period, budget: Budget, all_events: bool, spare: Sequence[float] | None
) -> list[Ints]:
    """The events that get some budget, in rising order, with their quotas and the regions that sample them."""
    seen = period.sightings
    rows = np.flatnonzero((seen.kind != Kind.ROUTINE) | all_events)
    rows = rows[np.argsort(seen.event[rows])]
    events = seen.event[rows]
    held, askable = np.zeros((2, len(counts), len(events) + 1), np.int64)  # the last column takes the other events
    for index, (theirs, members, reachable) in enumerate(counts):
        at = find(events, theirs)
        held[index, at], askable[index, at] = members, reachable
    sizes = held[:, :-1].sum(axis=0)
    urgent = seen.kind[rows] == Kind.UNUSUAL
    quota = quotas(budget.k(int(sizes.sum())), sizes=sizes, askable=askable[:, :-1].sum(axis=0), urgent=urgent)
    served = np.flatnonzero(quota)
    return [events[served], quota[served], _homes(held[:, served], spare)]


def _homes(held: Ints, spare: Sequence[float] | None) -> Ints:
    """For each event, the region that holds most of it or, if that one is full, the one with most room."""
    home: Ints = held.argmax(axis=0)
    if spare is None or max(spare) <= 0:
        return home
    sizes, share = held.sum(axis=0), np.maximum(spare, 0.0)
    room = share / share.sum() * sizes.sum() * _OVERLOAD
    for event in np.argsort(-sizes, kind="stable"):
        if sizes[event] > room[home[event]] and room.max() > room[home[event]]:
            home[event] = room.argmax()
        room[home[event]] -= sizes[event]
    return home


def _join(choices: list[Choice]) -> Choice:
    if len(choices) <= 1:
        return choices[0] if choices else Choice.empty()
    samples = Samples.concat([choice.samples for choice in choices])
    order = np.argsort(samples.event, kind="stable")
    return Choice(samples.take(order), np.concatenate([choice.stand_in for choice in choices])[order])
