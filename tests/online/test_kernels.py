"""Each compiled kernel against its plain-Python twin."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

import dense
from dense.online import labels
from dense.online.evaluation import Points, Scores, windows
from dense.online.rows import ROW
from tests.online import twins

SEEDS = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("algorithm", "widths"), [("RTDBStream", [1, 2, 3, 4]), ("DenStream", [1, 2, 3, 19]), ("DStream", [1, 2, 3, 5])]
)
@settings(max_examples=25)
@given(seed=SEEDS)
def test_a_model_equals_its_twin(algorithm, widths, seed):
    random = np.random.default_rng(seed)
    width, eps, mu, decay = random.choice(widths), random.uniform(0.6, 1.2), 3.0, random.uniform(0.1, 1)
    spots = random.normal(0, 4 / width, (5, width))
    points, probes = np.split(spots[random.integers(5, size=330)] + random.normal(0, 1.5 / width, (330, width)), [300])
    times = np.cumsum(random.exponential(0.03, len(points)))
    model = getattr(dense, algorithm)(eps, mu, 0.55, decay).partial_fit(points, t=times)

    groups = twins.learn(algorithm, points.tolist(), times.tolist(), eps, 0.55 * mu, decay)
    assert model.n_rows_ == len(groups)
    heavy = [group for group in groups if sum(group.weights(times[-1], decay)) >= 0.55 * mu]
    groups = heavy if algorithm == "DStream" else [group for group in groups if group.micro]
    weight = {row: sum(group.weights(times[-1], decay)) for row, group in enumerate(groups)}
    centres = {row: group.centre(decay) for row, group in enumerate(groups)}
    found = model.micro_clusters_
    assert found.weight == pytest.approx(list(weight.values()))
    assert found.centre.ravel() == pytest.approx(np.ravel(list(centres.values())))
    assert found.radius == pytest.approx([group.radius(decay) for group in groups])

    cores, cells = {row for row in weight if weight[row] >= mu}, {row: group.cell for row, group in enumerate(groups)}
    pairs = twins.facing_pairs(cells) if algorithm == "DStream" else twins.near_pairs(centres, 2.5 * eps)
    clusters = twins.agglomerate(weight, pairs, mu) if algorithm == "RTDBStream" else twins.connect(cores, pairs)
    ours = [np.flatnonzero(found.label == label).tolist() for label in set(found.label) - {-1}]
    assert sorted(ours) == sorted(map(sorted, clusters))

    for probe, label in zip(probes, model.predict(probes), strict=True):
        in_cell = [math.floor(value / eps) for value in probe], cells, 0
        row = twins.nearest(*(in_cell if algorithm == "DStream" else (probe, centres, eps)))
        assert label == (-1 if row is None else found.label[row])


@given(seed=SEEDS)
def test_labels_equal_their_twin(seed):
    random = np.random.default_rng(seed)
    rows, group = np.zeros(15, ROW), random.integers(-1, 8, 15)
    rows["weight"], rows["youth"] = random.random((2, 15))
    rows["label"], rows["former"] = np.maximum(random.integers(-3, 5, (2, 15)), -1)
    named, unused = labels.name_groups(group, rows, 5)
    assert (named.tolist(), unused) == twins.name_groups(group, rows, 5)

    before = rows[["label", "former"]].tolist()
    labels.remember(rows, named)
    after = [held if new in (-1, held[0]) else (new, held[0]) for new, held in zip(named, before, strict=True)]
    assert rows[["label", "former"]].tolist() == after


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3)), min_size=1, max_size=30))
def test_scores_equal_their_definitions(pairs):
    classes, found = np.array(pairs).T
    shares = [np.bincount(classes[found == label]).max() / np.sum(found == label) for label in set(found) - {-1}]
    scores = Scores.of(classes, found)
    assert scores.rand_index == pytest.approx(adjusted_rand_score(classes, found))
    assert scores.purity == pytest.approx(np.mean(shares) if shares else 0)
    assert scores.clustered == np.mean(found != -1)


@pytest.mark.parametrize("size", [1, 3, 100])
def test_windows_ignore_blocks_and_are_bounded(size, monkeypatch):
    monkeypatch.setattr("dense.online.evaluation.MOST_POINTS", 4)
    time = np.array([5, 6, 7, 5, 8, 20, 21, 21, 21, 21, 22.0])
    points = Points(np.arange(len(time)), time[:, None], time, time)
    blocks = [points.take(slice(start, start + size)) for start in range(0, len(time), size)]
    assert [window.row.tolist() for window in windows(blocks, 2)] == [[0, 1], [2, 3, 4], [5], [6, 7, 8, 9], [10]]
