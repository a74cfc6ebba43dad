"""Any plan, row order and device keys give one region's periods, bit for bit."""

from dataclasses import replace

import numpy as np
import pytest

from dense.core import codec
from dense.events.published import Kind
from dense.events.state import export_routine, import_routine
from dense.regions.plan import Plan
from tests.events.scenes import HOME, HOUR, MONDAY, Follower, crowd, fixes, town, tracking

REGIONS = 5


def random_plan(rng, present):
    """Tiles cut down to a few metres around some devices. The coordinator holds none."""
    plan, near = Plan.whole(), present.take(rng.integers(len(present), size=4))
    for _ in range(rng.integers(14, 22)):
        plan = plan.split(np.unique(plan.tile(lat=near.lat, lon=near.lon)))
    return Plan(plan.starts, rng.integers(1, rng.integers(2, REGIONS + 1), len(plan.starts)))


def scene(rng, turn):
    """A crowd on the corner, with a crush and later a surge in it, a parade through it, and passing gatherings."""
    crowds = [town(rng, 150), crowd(rng, 400, width=400), crowd(rng, 40, 330 * (turn % 12 - 6), 230, first=500)]
    crowds += [crowd(rng, 120, 20, -30, width=20, first=600)] * (turn in (3, 4, 19, 20, 21))
    crowds += [crowd(rng, 30, *rng.uniform(-900, 900, 2), first=800)] * (turn % 3 == 0)
    return [np.round(rows) for rows in crowds]  # whole metres make ties


@pytest.mark.parametrize(
    ("home", "routine", "eps"),
    [
        *((home, True, "100m") for home in (HOME, (0, 180), (-61, -180), (89.999, 0))),
        (HOME, False, "100m"),
        (HOME, True, "250m"),
    ],
)
def test_regions_agree_with_one_machine(home, routine, eps):
    rng, settings = np.random.default_rng(7), tracking(eps, period=3 * HOUR, routine=routine)
    alone, together = Follower(settings), Follower(settings, REGIONS)
    keys = rng.permutation(200_000) - 50_000
    for turn in range(24):
        end_us = MONDAY + turn * settings.period_us
        present = fixes(end_us, *scene(rng, turn), home=home)
        plan = random_plan(rng, present) if turn % 3 == 0 else together.plan
        shuffled = replace(present, device=keys[present.device]).take(rng.permutation(len(present)))
        assert codec.pack(together.step(end_us, shuffled, plan=plan)) == codec.pack(alone.step(end_us, present))
        assert together.events == {keys[device]: event for device, event in alone.events.items()}
    saved = [codec.pack(export_routine(settings, each.locals, each.shared)) for each in (alone, together)]
    assert saved[0] == saved[1]
    assert (Kind.UNUSUAL in alone.chronicle().events().kind) == (routine and home[0] < 89)


def test_a_saved_routine_spreads_from_the_coordinator():
    rng, settings = np.random.default_rng(3), tracking(period=6 * HOUR)
    alone, together = Follower(settings), Follower(settings, REGIONS)
    alone.live(MONDAY, MONDAY + 72 * HOUR, lambda _: scene(rng, 1))
    together.locals[0], together.shared = import_routine(settings, export_routine(settings, alone.locals, alone.shared))
    present = fixes(MONDAY + 78 * HOUR, *scene(rng, 19))
    one = alone.step(MONDAY + 78 * HOUR, present).sightings
    other = together.step(MONDAY + 78 * HOUR, present, plan=random_plan(rng, present)).sightings
    assert sorted(one.score) == sorted(other.score)
    assert not len(together.locals[0].places)
