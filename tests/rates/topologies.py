"""Random allocation problems, the price rounds that solve them, and SciPy's answer."""

import numpy as np
from scipy.optimize import minimize

from dense.rates.prices import Claim, Demand, Price


def topology(seed):
    """What a reading of each application takes of each resource, the capacities, and demands whose minimums fit."""
    rng = np.random.default_rng(seed)
    resources, apps = rng.integers(3, 25), rng.integers(2, 16)
    costs = np.zeros((resources, apps))
    for app in range(apps):
        path = rng.choice(resources, rng.integers(1, min(resources, 6) + 1), replace=False)
        costs[path, app] = 10 ** rng.uniform(-3, -1) * rng.uniform(0.2, 1, len(path))
    capacities = rng.uniform(0.2, 2, resources)
    alone = (capacities[:, None] / np.where(costs > 0, costs, 1e-12)).min(axis=0)
    least = alone * rng.uniform(0.01, 0.9, apps) / apps
    most = np.maximum(least, alone * 10 ** rng.uniform(-1, 1, apps))
    priorities = rng.choice([1.0, 1.0, 2.0, 3.0, 5.0, 10.0], apps)
    return costs, capacities, [Demand(*row) for row in np.column_stack([least, most, priorities]).tolist()]


def optimum(costs, capacities, demands):
    weights = np.array([demand.priority for demand in demands])
    weights = weights / weights.sum()
    bounds = np.log([(demand.least, demand.most) for demand in demands])
    shares = costs / capacities[:, None]
    fits = {"type": "ineq", "fun": lambda y: 1 - shares @ np.exp(y), "jac": lambda y: -shares * np.exp(y)}
    found = minimize(
        lambda y: -weights @ y,
        bounds[:, 0],
        jac=lambda y: -weights,
        bounds=bounds,
        constraints=fits,
        method="SLSQP",
        options={"ftol": 1e-10, "maxiter": 500},
    )
    assert found.success, found.message
    return np.exp(found.x)


def rounds(costs, capacities, demands):
    """The rates after each round, from prices of zero. A resource sees only the applications that use it."""
    prices = [Price() for _ in capacities]
    users = [[(app, float(row[app])) for app in np.flatnonzero(row)] for row in costs]
    while True:
        paths = (np.array([price.value for price in prices]) @ costs).tolist()
        rates = [demand.rate(path) for demand, path in zip(demands, paths, strict=True)]
        yield np.array(rates)
        for price, using, capacity in zip(prices, users, capacities.tolist(), strict=True):
            price.update([Claim(demands[app], rates[app], paths[app], cost) for app, cost in using], capacity)
