import itertools

import numpy as np
import pytest
import sklearn.base
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import dense
from tests.clustering.naive import by_definition, canonical, seeds


@given(seeds, st.sampled_from([1, 2, 5, 0.7]), st.integers(1, 12), st.sampled_from([0, 1e6, 1e15, 1.7e308]))
def test_a_lattice_with_exact_distances_and_far_outliers(seed, eps, min_samples, far):
    rng = np.random.default_rng(seed)
    X = np.vstack([rng.integers(-15, 15, (rng.integers(1, 300), 2)), [[far, -far]] * 3, [[-far, 3]]]).astype(float)
    expected = by_definition(cdist(X, X), *X.T, eps, min_samples, 0)
    assert canonical(dense.DBSCAN(eps, min_samples).fit_predict(X)) == canonical(expected)


def test_cores_and_noise_are_scikit_learns():
    X = np.random.default_rng(1).normal(size=(6000, 2))
    ours, theirs = (maker(eps=0.08, min_samples=9).fit(X) for maker in (dense.DBSCAN, sklearn.cluster.DBSCAN))
    cores = theirs.core_sample_indices_
    assert np.array_equal(ours.core_sample_indices_, cores)
    assert np.array_equal(ours.labels_ < 0, theirs.labels_ < 0)
    assert canonical(ours.labels_[cores]) == canonical(theirs.labels_[cores])


def test_a_contested_border_falls_the_same_way_in_any_order():
    for line in itertools.islice(itertools.permutations([-1.8, -1.5, -0.9, 0, 0.9, 1.5, 1.8]), 0, None, 7):
        labels = dense.DBSCAN(eps=1, min_samples=4).fit_predict(np.array(line)[:, None])
        assert labels.tolist() == [int(x >= 0) for x in line]


@pytest.mark.parametrize(("gap", "clusters"), [(0.99, 1), (1.01, 2)])
def test_two_crowds_that_barely_touch(gap, clusters):
    along = np.random.default_rng(0).uniform(0, 0.3, 4000)
    X = np.column_stack([along, along]) + np.repeat([[0, 0], [gap, -gap]], 2000, axis=0) / np.sqrt(2)
    assert len(set(dense.DBSCAN(eps=1, min_samples=5).fit_predict(X))) == clusters


def test_it_can_be_cloned_and_reconfigured():
    model = sklearn.base.clone(dense.DBSCAN(eps=2)).set_params(min_samples=2)
    assert model.get_params() == {"eps": 2, "min_samples": 2}
    with pytest.raises(dense.InputError, match="no metric"):
        model.set_params(metric="cosine")


@pytest.mark.parametrize(
    ("eps", "X", "message"),
    [
        (1, np.zeros((4, 3)), "two columns"),
        (1, [[0, 0], [np.inf, 0]], "Row 1"),
        ("300m", [[0, 0]], "dense.cluster"),
        (0, [[0, 0]], "positive"),
    ],
)
def test_bad_input_is_named(eps, X, message):
    with pytest.raises(dense.InputError, match=message):
        dense.DBSCAN(eps=eps).fit(X)
