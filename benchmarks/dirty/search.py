"""A search from many starts that shares no code with the library.

An objective takes a stack of parameter vectors, and gives their values, gradients and Hessians.
"""

import itertools

import numpy as np
from scipy import special


def of_rows(loglike, designs):
    """The objective of per-row log-likelihoods in a few indices, differentiated by differences."""
    edges = np.cumsum([0] + [x.shape[1] for x in designs])
    slots = [slice(*ends) for ends in itertools.pairwise(edges)]

    def objective(points):
        indices = [points[:, slot] @ x.T for slot, x in zip(slots, designs, strict=True)]
        steps = [1e-4 * (1 + 0.1 * np.abs(index)) for index in indices]

        def moved(*which, sign=1):
            return loglike(*(v + sign * steps[k] * (k in which) for k, v in enumerate(indices)))

        middle, up = moved(), [moved(k) for k in range(len(designs))]
        gradient, hessian = np.zeros(points.shape), np.zeros((*points.shape, points.shape[1]))
        for k, m in itertools.combinations_with_replacement(range(len(designs)), 2):
            if k == m:
                down = moved(k, sign=-1)
                gradient[:, slots[k]] = (up[k] - down) / (2 * steps[k]) @ designs[k]
                bend = up[k] - 2 * middle + down
            else:
                bend = moved(k, m) - up[k] - up[m] + middle
            block = (designs[k].T * (bend / (steps[k] * steps[m]))[:, None]) @ designs[m]
            hessian[:, slots[k], slots[m]], hessian[:, slots[m], slots[k]] = block, block.mT
        return middle.sum(axis=1), gradient, hessian

    return objective


def plus(first, second):
    return lambda points: [a + b for a, b in zip(first(points), second(points), strict=True)]


@np.errstate(all="ignore")
def highest(objective, starts, iterations=150):
    """The highest value that damped Newton steps reach from any of the starts."""
    points, values = starts.copy(), np.full(len(starts), -np.inf)
    steps, active = np.zeros_like(starts), np.arange(len(starts))
    for _ in range(iterations):
        value, gradient, hessian = objective(points[active] + steps[active])
        rose = (value > values[active]) & np.isfinite(hessian).all(axis=(1, 2))
        steps[active[~rose]] /= 4
        never_finite = active[~rose & np.isinf(values[active])]
        points[never_finite] /= 10
        moved, gradient, hessian = active[rose], gradient[rose], hessian[rose]
        gains = value[rose] - values[moved]
        points[moved], values[moved] = points[moved] + steps[moved], value[rose]
        scale = np.sqrt(np.abs(np.einsum("sii->si", hessian))) + 1e-30
        bends, axes = np.linalg.eigh(hessian / scale[:, None] / scale[:, :, None])
        along = np.einsum("si,sij->sj", gradient / scale, axes) / np.maximum(np.abs(bends), 1e-10)
        step = np.einsum("sij,sj->si", axes, along) / scale
        reach = 2 + np.abs(points[moved]).max(axis=1)
        steps[moved] = step / np.maximum(np.abs(step).max(axis=1) / reach, 1)[:, None]
        is_stuck = np.isfinite(values[active]) & (np.abs(steps[active]).max(axis=1) < 1e-11)
        active = np.setdiff1d(active[~is_stuck], moved[gains < 1e-7])
        if not len(active):
            break
    return values.max(), points[np.argmax(values)]


def coefficient_starts(rng, x, share, count):
    """Random slopes of many sizes, and least squares on random subsets; some slopes are zero."""
    starts = np.zeros((count, x.shape[1]))
    target = special.logit(np.clip(share, 0.12, 0.88))
    for start in starts[1:]:
        columns = np.append(True, rng.random(x.shape[1] - 1) < 0.8)
        rows = rng.choice(len(x), min(len(x), rng.choice([x.shape[1] + 1, 12, 40])), replace=False)
        if rng.random() < 0.3:
            start[columns] = rng.normal(size=columns.sum())
            start[0] = -start[1:] @ x[rows[0], 1:]
        else:
            start[columns] = np.linalg.lstsq(x[rows][:, columns], target[rows])[0]
        start *= rng.choice([0.3, 1, 1, 3, 10, 30])
    return starts
