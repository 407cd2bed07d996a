"""Where a search begins."""

import numpy as np
from scipy import special

from glmlinks.data.formula.design import Design
from glmlinks.data.sample import Sample
from glmlinks.fitting import separation
from glmlinks.fitting.problem import Problem
from glmlinks.links import Link
from glmlinks.numerics import Array


def without_slopes(problem: Problem) -> list[Array]:
    """The family's starts around intercepts that give each outcome's share of successes."""
    return _varied(problem, _centred(problem))


def from_logits(problem: Problem) -> list[Array]:
    """The family's starts around each equation's logit fit, carried over to its own link."""
    centred, checks = _centred(problem), separation.checks(problem)
    start = centred.copy()
    for j, (sample, design) in enumerate(separation.equations(problem.dataset)):
        if (theta := checks[j].theta) is not None:
            carried = carried_over(theta, sample.thinned or sample, design, problem.family.links[j])
            start[problem.parameters.slots[j]] = carried
    if all(link.name == "logit" or not link.log_concave for link in problem.family.links):
        return _varied(problem, start)
    # A light-tailed link can find a logit's outliers all but impossible.
    floor = 1.5 * sum(check.value for check in checks if check.theta is not None)
    for _ in range(6):
        if floor == 0 or problem(start, 0).value > floor:
            return _varied(problem, start)
        start = (start + centred) / 2
    return _varied(problem, centred)


def carried_over(theta: Array, sample: Sample, design: Design, link: Link) -> Array:
    """A logit's theta for another link, matched at the overall share of successes."""
    if link.name == "logit":
        return theta
    share = sample.totals.success_share
    slopes = theta - separation.intercept_alone(sample, design, special.logit)
    ratio = share * (1 - share) / link.inverse_deriv(link(share))
    return separation.intercept_alone(sample, design, link) + slopes * ratio


def _centred(problem: Problem) -> Array:
    start = np.array(problem.parameters.origin, dtype=float)
    for j, (sample, design) in enumerate(separation.equations(problem.dataset)):
        link, slot = problem.family.links[j], problem.parameters.slots[j]
        start[slot] = separation.intercept_alone(sample.thinned or sample, design, link)
    return start


def _varied(problem: Problem, start: Array) -> list[Array]:
    return problem.family.starts(start, problem.parameters, problem.dataset)
