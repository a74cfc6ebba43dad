"""Plain-Python twins of the compiled kernels: no index, no landmark, and every point kept."""

import math
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(eq=False)
class Group:
    cell: tuple
    born: float
    micro: bool = False
    members: list = field(default_factory=list)  # (time, point)

    def weights(self, now, decay):
        return [2 ** (decay * (time - now)) for time, _ in self.members]

    def centre(self, decay):
        weights = self.weights(self.members[-1][0], decay)
        columns = zip(*(point for _, point in self.members), strict=True)
        return [sum(w * value for w, value in zip(weights, column, strict=True)) / sum(weights) for column in columns]

    def radius(self, decay):
        weights, centre = self.weights(self.members[-1][0], decay), self.centre(decay)
        squares = (math.dist(point, centre) ** 2 for _, point in self.members)
        return math.sqrt(sum(w * square for w, square in zip(weights, squares, strict=True)) / sum(weights))


def nearest(point, centres, reach):
    """The key of the nearest centre within reach, or None."""
    best = min(centres, key=lambda key: math.dist(point, centres[key]), default=None)
    return best if best is not None and math.dist(point, centres[best]) <= reach else None


def learn(algorithm, points, times, eps, promotion, decay):
    """The groups that a stream leaves. RTDBStream's cells span all axes here, as they do up to four."""
    centres, swept = {}, times[0]
    for point, now in zip(points, times, strict=True):
        if decay * (now - swept) >= 1:
            centres, swept = {g: c for g, c in centres.items() if _kept(algorithm, g, now, promotion, decay)}, now
        cell = tuple(math.floor(value / eps) for value in point)
        group = nearest(point, {g: c for g, c in centres.items() if g.micro}, eps)
        if group is None and algorithm == "DenStream":
            group = nearest(point, {g: c for g, c in centres.items() if not g.micro}, eps)
        elif group is None:
            group = next((g for g in centres if not g.micro and g.cell == cell), None)
        group = group or Group(cell, now)
        group.members.append((now, point))
        centres[group] = group.centre(decay)
        group.micro |= algorithm != "DStream" and sum(group.weights(now, decay)) >= promotion
    return list(centres)


def _kept(algorithm, group, now, promotion, decay):
    if algorithm == "DenStream":
        interval = math.log2(promotion / (promotion - 1)) / decay
        xi = (2 ** (-decay * (now - group.born + interval)) - 1) / (2 ** (-decay * interval) - 1)
        least = promotion if group.micro else xi
    else:
        least = promotion / 2 if group.micro else min(promotion, 2) / 8
    return sum(group.weights(now, decay)) >= least


def near_pairs(centres, reach):
    """Closeness by pair, in both orders."""
    apart = {(a, b): math.dist(centres[a], centres[b]) for a in centres for b in centres if a != b}
    return {pair: (1 - (distance / reach) ** 2) ** 2 for pair, distance in apart.items() if distance < reach}


def facing_pairs(cells):
    return {(a, b): 1.0 for a in cells for b in cells if math.dist(cells[a], cells[b]) == 1}


def connect(cores, pairs):
    clusters = [{core} for core in cores]
    for a, b in pairs:
        if a in cores and b in cores:
            joined = [cluster for cluster in clusters if {a, b} & cluster]
            clusters = [cluster for cluster in clusters if cluster not in joined] + [set().union(*joined)]
    for border in {a for a, b in pairs if a not in cores and b in cores}:
        anchor = max(sorted(cores), key=lambda core: pairs.get((border, core), 0))
        next(cluster for cluster in clusters if anchor in cluster).add(border)
    return clusters


def density(weight, pairs):
    around = dict(weight)
    for (a, b), closeness in pairs.items():
        around[a] += closeness * weight[b]
    return around


def neck(girth):
    return girth * min(max(0.6 - 0.9 / math.sqrt(girth), 0.25), 0.45)


def agglomerate(weight, pairs, mu):
    around = density(weight, pairs)
    clusters = {row: {row} for row in weight if around[row] >= mu}
    weight = {row: weight[row] * math.sqrt(around[row] / mu) for row in weight}
    around = density(weight, pairs)
    girth = {row: 0.36 * weight[row] ** 2 / around[row] for row in clusters}
    waiting, limit = list(clusters), min((weight[row] for row in clusters), default=0)

    def contact(own, other):
        touching = ((a, b) for a in clusters[own] for b in clusters[other] if (a, b) in pairs)
        return sum(pairs[a, b] * weight[a] * weight[b] / math.sqrt(around[a] * around[b]) for a, b in touching)

    while waiting:
        limit *= 1.5
        for own in list(waiting):
            if sum(weight[row] for row in clusters[own]) <= limit:
                waiting.remove(own)
                contacts = {other: contact(own, other) for other in clusters if other != own}
                wide = [other for other in contacts if contacts[other] >= neck(min(girth[own], girth[other]))]
                if wide:
                    best = max(wide, key=contacts.get)
                    clusters[best] |= clusters.pop(own)
                    girth[best] = max(contacts[best], girth[best], girth[own])
    return list(clusters.values())


def name_groups(group, rows, unused):
    names = {-1: -1}
    for ground in "label", "former":
        votes = defaultdict(float)
        for own, row in zip(group, rows, strict=True):
            votes[own, row[ground]] += row["weight"]
        for own, label in sorted(votes, key=votes.get, reverse=True):
            if own not in names and label not in names.values():
                names[own] = label
    for own, _ in sorted(zip(group, rows, strict=True), key=lambda pair: pair[1]["youth"]):
        if own not in names:
            names[own], unused = unused, unused + 1
    return [names[own] for own in group], unused
