import numpy as np
import pytest

import dense
from dense.sampling.estimates import estimate
from dense.sampling.faulty import find_faulty
from dense.simulate.city import City

LINE = {"lat": [40, 40, 40, 40], "lon": [10.000, 10.001, 10.002, 10.003]}
STATISTICS = ["mean", "energy_mean", "quantile", "share"]


def energy_mean(levels):
    return 10 * np.log10(np.mean(10 ** (np.asarray(levels) / 10)))


def test_a_weight_counts_as_that_many_readings():
    given = {"values": [60, 70, 80, 90], "weights": [4, 3, 2, 1], **LINE}
    everyone = np.repeat(given["values"], given["weights"])
    assert estimate("mean", **given).value == pytest.approx(70)
    assert estimate("energy_mean", **given).value == pytest.approx(energy_mean(everyone))
    assert estimate("share", above=70, **given).value == pytest.approx(0.3)
    for level in (0, 0.4, 0.5, 0.9, 1):
        assert estimate("quantile", quantile=level, **given).value == np.quantile(
            everyone, level, method="inverted_cdf"
        )


@pytest.mark.parametrize("statistic", STATISTICS)
def test_asking_everyone_leaves_no_doubt_and_one_answer_leaves_much(statistic):
    census = estimate(statistic, values=[0, 1, 2, 3], weights=[1] * 4, **LINE)
    assert census.low == census.value == census.high
    lone = estimate(statistic, values=[np.nan, 1, np.nan, np.inf], weights=[5] * 4, **LINE)
    assert (lone.answered, lone.asked) == (1, 4)
    assert lone.low is None or lone.high - lone.low > 0.7
    assert estimate(statistic, values=[np.nan] * 4, weights=[5] * 4, **LINE) is None


@pytest.mark.parametrize("statistic", STATISTICS)
def test_wild_readings_on_one_coordinate_give_finite_numbers(statistic):
    found = estimate(statistic, values=[1e300, -1e300, 0, 5] * 3, weights=[9] * 12, lat=[1] * 12, lon=[1] * 12)
    assert all(number is None or np.isfinite(number) for number in (found.value, found.low, found.high))


def test_a_silent_devices_weight_goes_to_its_neighbours():
    values = [10, 10, 10, np.nan, np.nan, 50, 50, 50, 50, 50]
    lon = 10 + np.array([0, 1, 2, 3, 4, 100, 101, 102, 103, 104]) / 1e4
    assert estimate("mean", values=values, weights=[10] * 10, lat=[40] * 10, lon=lon).value == pytest.approx(30)


def test_a_unanimous_sample_does_not_claim_certainty():
    assert estimate("share", values=[0] * 4, weights=[10] * 4, **LINE).high > 0.3


@pytest.mark.parametrize(("method", "silent"), [("balanced", 0), ("balanced", 0.3), ("uniform", 0.3)])
@pytest.mark.parametrize(("trend", "noise"), [(0, 3), (4, 0.5)])
def test_intervals_cover_the_truth_and_are_not_needlessly_wide(method, silent, trend, noise):
    random = np.random.default_rng(0)
    covered, errors, margins = [], [], []
    for _ in range(120):
        x, y = random.normal(0, 1, (2, 400))
        lat, lon = 40 + y / 4000, 10 + x / 2000
        values = 70 + trend * (np.sin(x + 1) + y / 3) + random.normal(0, noise, 400)
        chosen = dense.sample(lat=lat, lon=lon, k=40, method=method)
        heard = np.where(random.random(40) < silent, np.nan, values[chosen.indices])
        given = {"values": heard, "weights": chosen.weights, "lat": lat[chosen.indices], "lon": lon[chosen.indices]}
        found = [estimate(statistic, **given, above=72, method=method) for statistic in STATISTICS]
        value, low, high = np.array([(one.value, one.low, one.high) for one in found]).T
        truth = np.array([values.mean(), energy_mean(values), np.median(values), np.mean(values > 72)])
        covered.append((low <= truth) & (truth <= high))
        errors.append(value - truth)
        margins.append((high - low) / 2)
    assert np.mean(covered, axis=0).min() >= 0.89  # 95%, less three standard errors of this count
    assert np.all(np.mean(margins, axis=0) < 4.5 * np.std(errors, axis=0))


def test_a_tenth_of_the_simulated_concert_gives_its_sound_level():
    city = City()
    concert = city.truth["concert"]
    for time_us in np.linspace(concert.start_us, concert.end_us, 10)[1:-1].astype(np.int64):
        crowd, levels = city.positions(time_us, concert.members), city.readings_db(time_us, concert.members)
        chosen = dense.sample(lat=crowd.lat, lon=crowd.lon, speed=crowd.speed, k="10%")
        asked = crowd.take(chosen.indices)
        found = estimate(
            "energy_mean", values=levels[chosen.indices], weights=chosen.weights, lat=asked.lat, lon=asked.lon
        )
        assert found.value == pytest.approx(energy_mean(levels), abs=0.5)


@pytest.mark.parametrize("change", [{"statistic": "mode"}, {"quantile": 90}, {"weights": [1]}, {"weights": [0] * 4}])
def test_bad_arguments_are_refused(change):
    with pytest.raises(dense.InputError):
        estimate(**{"statistic": "mean", "values": [1] * 4, "weights": [1] * 4, **LINE} | change)


def scattered(values):
    lat, lon = 40 + np.random.default_rng(0).random((2, len(values))) / 1000
    return {"values": values, "weights": [10] * len(values), "lat": lat, "lon": lon}


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize(("count", "wild"), [(40, [65535]), (40, [65535, 65535, -32768]), (3, [65535])])
def test_a_faulty_sensor_counts_as_silent_and_is_counted(statistic, count, wild):
    honest = np.random.default_rng(1).normal(70, 4, count - len(wild)).tolist()
    found = estimate(statistic, **scattered(honest + wild), quantile=1, above=72)
    silent = estimate(statistic, **scattered(honest + [np.nan] * len(wild)), quantile=1, above=72)
    assert (found.value, found.low, found.high) == (silent.value, silent.low, silent.high)
    assert (found.faulty, found.answered, silent.faulty) == (len(wild), count, 0)


@pytest.mark.parametrize("values", [[60, 65535], [60, 61, 59, 62, 140]])
def test_an_impossible_or_isolated_level_does_not_decide_the_energy_mean(values):
    assert estimate("energy_mean", **scattered(values)).value == pytest.approx(60, abs=1)


@pytest.mark.parametrize("count", [3, 10, 40, 400])
def test_honest_skewed_readings_are_all_but_never_faulty(count):
    random = np.random.default_rng(2)
    draws = [
        ("energy_mean", lambda: 60 - 10 * np.log10(random.random(count))),  # a crowd right up to a loudspeaker
        ("mean", lambda: random.lognormal(0, 1, count)),
        ("mean", lambda: random.exponential(5, count) * (random.random(count) < 0.05)),
        ("share", lambda: (random.random(count) < 0.03) * 1.0),
    ]
    for statistic, draw in draws:
        assert sum(find_faulty(draw(), statistic).any() for _ in range(300)) <= 4
