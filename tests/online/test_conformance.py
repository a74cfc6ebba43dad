"""The laws that all three models obey."""

import copy
import pickle
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_clusterer
from sklearn.datasets import make_circles, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dense
from dense import InputError
from dense.online.evaluation import Scores
from dense.paper.rtdbstream_data import drawn_shapes, evolving, score_at

A, B, C = (0.0, 0.0), (20.0, 0.0), (0.0, 20.0)


@pytest.fixture(params=["RTDBStream", "DenStream", "DStream"])
def kind(request):
    return getattr(dense, request.param)


def blobs(*centres, count=600, spread=0.5, seed=0):
    """The centres take turns."""
    return np.resize(centres, (count, len(centres[0]))) + np.random.default_rng(seed).normal(
        0, spread, (count, len(centres[0]))
    )


@pytest.mark.parametrize("shift", [0, 1e6, 1e12])
def test_the_radius_is_exact_far_from_the_origin(kind, shift):
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) + shift + 5
    micro = kind(eps=10, mu=4, beta=1).partial_fit(corners, t=0).micro_clusters_
    assert micro.radius == pytest.approx([2**0.5], rel=1e-9 if shift < 1e12 else 1e-4)
    assert micro.weight.tolist() == [4]


def test_micro_clusters_that_touch_only_their_neighbours_are_one_cluster(kind):
    step = 1 if kind is dense.DStream else 1.9
    model = kind(eps=1).partial_fit([[0, 0], [2 * step, 0], [step, 0]] * 20)
    assert model.micro_clusters_.label.tolist() == [0, 0, 0]
    assert kind(eps=1).partial_fit([[0, 0], [2 * step, 0]] * 20).n_clusters_ == 2


def test_a_cluster_keeps_its_label_and_no_label_is_reused(kind):
    model = kind(eps=1, stream_speed=200).partial_fit(blobs(A, B))
    a, b = model.predict([A, B])
    assert {a, b} == {0, 1}
    assert model.partial_fit(blobs(B, count=6000)).predict([A, B]).tolist() == [-1, b]
    still_b, c = model.partial_fit(blobs(C, B)).predict([B, C])
    assert still_b == b
    assert c not in (-1, a, b)


def test_a_label_follows_a_moving_cluster(kind):
    model, seen = kind(eps=1, stream_speed=200), set()
    for step in range(100):
        here = (step / 2, 0.0)
        seen.add(tuple(model.partial_fit(blobs(here, C, count=200, seed=step)).predict([here, C])))
    assert seen in ({(0, 1)}, {(1, 0)})


def test_clusters_that_merge_and_part_get_their_labels_back(kind):
    ends, model = [(0.5, 0.5), (4.5, 0.5)], kind(eps=1, stream_speed=200)
    before = model.partial_fit(blobs(*ends, spread=0.1)).predict(ends).tolist()
    bridge = [(x + 0.5, 0.5) for x in range(5)]
    assert len(set(model.partial_fit(blobs(*bridge, count=3000, spread=0.1)).predict(ends))) == 1
    assert model.partial_fit(blobs(*ends, count=6000, spread=0.1)).predict(ends).tolist() == before


def test_the_unknown_is_noise(kind):
    model = kind(eps=1)
    assert model.predict([A, B]).tolist() == [-1, -1]
    assert model.predict_one({"x": 0, "y": 0}) == -1
    assert model.partial_fit(blobs(A)).predict([A, (1e6, 0), (-1e100, 1e100)]).tolist() == [0, -1, -1]
    assert model.partial_fit([]).predict([]).tolist() == []


@pytest.mark.parametrize("width", [2, 11])
@pytest.mark.parametrize("timed", [False, True])
def test_batches_predictions_and_saving_leave_no_trace(kind, timed, width):
    random = np.random.default_rng(0)
    points = random.normal(0, 3 / width, (1500, width)) + np.linspace(0, 20 / width, 1500)[:, None]
    times = np.linspace(0, 15, 1500) + random.normal(0, 0.1, 1500)
    whole, single, watched, resumed = (kind(eps=1, stream_speed=100) for _ in range(4))
    whole.partial_fit(points, t=times if timed else None)
    for point, time in zip(points, times, strict=True):
        single.learn_one(point, t=time if timed else None)
        watched.learn_one(point, t=time if timed else None)
        watched.predict_one(point)
    for rows in np.split(np.arange(1500), np.sort(random.integers(1500, size=20))):
        resumed = kind.from_bytes(resumed.partial_fit(points[rows], t=times[rows] if timed else None).to_bytes())
    for model in single, watched, resumed, copy.deepcopy(whole), pickle.loads(pickle.dumps(whole)):
        assert model.to_bytes() == whole.to_bytes()
        assert model.predict(points).tolist() == whole.predict(points).tolist()


def test_a_long_drifting_stream_with_a_gap_of_a_year(kind):
    model, sizes = kind(eps=1, decay=0.1), []
    for step in range(200):
        times = 1.7e9 + np.linspace(step, step + 1, 1000) * 10 + (step >= 100) * 365 * 86_400
        model.partial_fit(blobs((step * 2.0, 0.0), count=1000, spread=2, seed=step), t=times)
        sizes.append((model.n_rows_, model.nbytes))
        assert model.predict_one([step * 2, 0]) >= 0
        assert np.isfinite(model.micro_clusters_.weight).all()
    early, late = np.max(sizes[:50], axis=0), np.max(sizes[50:], axis=0)
    assert late[0] < 1.3 * early[0]
    assert late[1] <= 2 * early[1]


def test_weights_fade_by_the_clock_in_any_spelling(kind):
    start = datetime(2024, 1, 1)
    dates = [start] * 40 + [start + timedelta(seconds=4)]
    for times in [0] * 40 + [4], dates, np.array(dates, "datetime64[ns]"), pd.Series(dates), pl.Series(dates):
        assert kind().partial_fit([A] * 41, t=times).micro_clusters_.weight == pytest.approx([11])
    model = kind().partial_fit([A] * 40, t=start)
    model.learn_one(A, t=dates[-1])
    model.learn_one(A, t=start)  # late, so it counts as now
    assert model.micro_clusters_.weight == pytest.approx([12])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda model: model.partial_fit([[0, 0], [0, np.nan]]), "Row 1, column 1 of X is NaN"),
        (lambda model: model.partial_fit([[0, np.inf]]), "is inf"),
        (lambda model: model.partial_fit([[0, 0, 0]]), "2 columns, but these have 3"),
        (lambda model: model.partial_fit([0, 0]), "one row per point"),
        (lambda model: model.partial_fit([["a", 0]]), "table of numbers"),
        (lambda model: model.partial_fit([[0, 0], [0]]), "table of numbers"),
        (lambda model: model.partial_fit([[0, 0]], t=5), "leave t out"),
        (lambda model: model.partial_fit([[0, 0]], t=[1, 2]), "one for each"),
        (lambda model: model.partial_fit([[0, 0]], t=np.nan), "t is NaN"),
        (lambda model: model.partial_fit(pd.DataFrame({"x": [0], "z": [0]})), "has learnt the columns"),
        (lambda model: model.fit([[np.nan, 0]]), "is NaN"),
        (lambda model: model.predict([[np.nan, 0]]), "is NaN"),
        (lambda model: model.predict([[0]]), "2 columns"),
        (lambda model: model.learn_one({"x": 0, "y": np.nan}), r"x\['y'\] is NaN"),
        (lambda model: model.learn_one({"x": 0, "y": None}), "of numbers"),
        (lambda model: model.learn_one({"x": 0, "z": 0}), "has learnt the columns"),
        (lambda model: model.learn_one({"x": 0, "y": 0, "z": 0}), "has learnt the columns"),
        (lambda model: model.learn_one([0]), "2 columns"),
        (lambda model: model.set_params(eps=2, beta=1.5), "beta must be"),
        (lambda model: model.set_params(epsilon=2), "no setting 'epsilon'"),
    ],
)
def test_misuse_is_a_clear_error_that_changes_nothing(kind, misuse, message):
    model = kind(eps=1).partial_fit(pl.DataFrame(blobs(A, count=30), schema=["x", "y"]))
    before = model.to_bytes()
    with pytest.raises(InputError, match=message):
        misuse(model)
    assert model.to_bytes() == before


@pytest.mark.parametrize("setting", ["eps", "mu", "beta", "decay", "stream_speed"])
def test_impossible_settings_are_refused(kind, setting):
    for value in 0, -1, np.nan, np.inf, "1", None:
        with pytest.raises(InputError, match=setting):
            kind(**{setting: value})


def test_a_speed_at_which_no_cluster_can_form_is_refused(kind):
    with pytest.raises(InputError, match=r"never weigh more than 3\.41"):
        kind(eps=15, mu=10, beta=0.5, decay=0.5, stream_speed=1).partial_fit([A])


def test_saved_models_are_checked(kind):
    saved = kind(eps=np.float32(1), mu=np.int64(5)).partial_fit(blobs(A)).to_bytes()
    other = dense.DStream if kind is not dense.DStream else dense.DenStream
    for reader, data, message in (
        (kind, b"x", "not a stream model"),
        (kind, saved[:-9], "damaged"),
        (other, saved, "not a"),
    ):
        with pytest.raises(InputError, match=message):
            reader.from_bytes(data)


def test_columns_are_matched_by_name(kind):
    model = kind(eps=1).partial_fit(pd.DataFrame(blobs(B), columns=["x", "y"]))
    assert model.predict_one({"y": 0, "x": 20}) == 0
    assert model.predict(pl.DataFrame({"y": [0, 20], "x": [20, 0]})).tolist() == [0, -1]


def test_in_a_scikit_learn_pipeline(kind):
    points = blobs(A, B, C, spread=1)
    pipeline = clone(make_pipeline(StandardScaler(), kind())).set_params(**{f"{kind.__name__.lower()}__eps": 0.3})
    labels = pipeline.fit_predict(points)
    assert Scores.of(np.arange(600) % 3, labels).rand_index > 0.95
    assert pipeline.fit(points).predict(points).tolist() == labels.tolist()
    assert is_clusterer(pipeline[-1])
    assert "eps=0.3" in pipeline._repr_html_()


def test_in_a_river_pipeline(kind):
    from river import preprocessing

    pipeline = (preprocessing.StandardScaler() | kind(eps=0.3)).clone()
    for x, y in blobs(A, B, C, count=1500):
        pipeline.learn_one({"x": x, "y": y})
    assert len({pipeline.predict_one({"x": x, "y": y}) for x, y in (A, B, C)} - {-1}) == 3
    assert "eps=0.3" in repr(pipeline)


def test_neither_library_is_needed():
    code = """import sys, dense
sys.modules["river"] = sys.modules["sklearn"] = None
assert dense.RTDBStream().fit_predict([[0, 0]] * 9).tolist() == [0] * 9"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_river_may_be_imported_last_and_little_of_it_is_loaded_before():
    code = """import sys, dense
model = dense.RTDBStream()
assert not {"river.compose", "river.cluster", "pandas", "sklearn"} & set(sys.modules)
from river import compose
compose.Select("x") | model"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("width", [1, 3, 34, 300])
@pytest.mark.parametrize("name", ["RTDBStream", "DenStream"])
def test_blobs_in_any_number_of_dimensions(name, width):
    centres = np.zeros((3, width))
    centres[:, -1] = 0, 10, 20
    points = blobs(*centres, spread=0.7 / width**0.5)
    assert Scores.of(np.arange(600) % 3, getattr(dense, name)(eps=1).fit_predict(points)).rand_index > 0.95


def test_a_wide_cloud_in_which_all_micro_clusters_are_neighbours_is_one_cluster():
    assert dense.RTDBStream(eps=1.2).fit(np.random.default_rng(0).random((1500, 34))).n_clusters_ == 1


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("make", [make_moons, lambda *size, **more: make_circles(*size, factor=0.4, **more)])
def test_rtdbstream_keeps_thin_curves_whole(make, noise):
    for seed in range(5):
        points, classes = make(3000, noise=noise, random_state=seed)
        assert Scores.of(classes, dense.RTDBStream(eps=0.1).fit_predict(points)).rand_index > 0.95


def test_rtdbstream_does_not_cross_a_thin_trail_that_denstream_crosses():
    random = np.random.default_rng(0)
    points = random.uniform(0, 10, (6000, 2))
    points[::2, 0] += 20
    points[::25] = np.column_stack([random.uniform(10, 20, 240), np.full(240, 5)])
    assert len(set(dense.RTDBStream(eps=1).fit(points).predict([(5, 5), (25, 5)]))) == 2
    assert len(set(dense.DenStream(eps=1).fit(points).predict([(5, 5), (25, 5)]))) == 1


def test_rtdbstream_follows_changing_shapes():
    stream, model = evolving("", drawn_shapes(), seed=0), dense.RTDBStream(10, 4, 0.3, 1, 2000)
    scores = Scores.mean(score_at(stream.changes, stream, [2], model)[2])
    assert scores.purity > 0.9
    assert scores.rand_index > 0.85
