"""Maximum likelihood for any model: check separation, find a start, and climb."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from glmlinks.data.design import Design
from glmlinks.data.messages import listing
from glmlinks.data.sample import Sample
from glmlinks.inference.likelihood import Likelihood
from glmlinks.inference.search import Controls, Estimate, restricted, search
from glmlinks.links import Link
from glmlinks.models import separation
from glmlinks.models.separation import SeparationError
from glmlinks.numerics import Array
from glmlinks.numerics.linalg import inverse_within, square_root
from glmlinks.numerics.newton import Evaluation, Maximum, Objective, best_of
from glmlinks.numerics.progress import progress_bar
from glmlinks.numerics.scalars import Scalar

if TYPE_CHECKING:
    from glmlinks.models.base import Model

#: A search on a miniature only has to come near.
_ROUGH = Controls(tol=1e-3, maxiter=40)
_PROBE = Controls(tol=1e-4, maxiter=60)
#: Jumps in a row that find nothing better: while one maximum is known, and once several are.
_PROBES, _PATIENCE = 4, 30


def maximum_likelihood(model: Model, controls: Controls) -> Estimate:
    """The estimate, or its limit under quasi-complete separation."""
    pilots = model._pilots
    cones = tuple(pilot.cone for pilot in pilots)
    if any(pilot.is_complete for pilot in pilots) or (any(cones) and not model._has_limit):
        kind = "completely" if any(pilot.is_complete for pilot in pilots) else "quasi-completely"
        raise SeparationError(
            f"The data are {kind} separated, so the likelihood has no maximum. Terms concerned: "
            f"{listing(model._infinite_terms(cones), quote=False)}. {model._separation_advice}"
        )
    likelihood = model._likelihood(cones)
    free = None
    if any(cones):
        coordinates, size = likelihood.coordinates, len(likelihood.coordinates.scale)
        free = restricted(np.eye(size), coordinates.theta(model._null_directions(cones)).T)
    use_miniature = all(pilot.is_thinned for pilot in pilots[: len(model.spec.outcomes)])
    miniature = likelihood.thinned if use_miniature else None
    starts = (
        model._starts(pilot_start(model, miniature or likelihood))
        if controls.start is None
        else [controls.start]
    )
    estimate = climb(likelihood, likelihood, miniature, starts, controls, free)
    return replace(estimate, separation=cones if any(cones) else ())


def climb(
    likelihood: Likelihood,
    objective: Objective,
    miniature: Objective | None,
    starts: list[Array],
    controls: Controls,
    free: Array | None = None,
) -> Estimate:
    """The best maximum from several starts, which a miniature of the objective narrows down."""
    family, hessian = likelihood.family, controls.hessian
    explores = (
        controls.explores
        and controls.start is None
        and not all(link.log_concave for link in family.links)
    )
    if miniature is not None and controls.start is None:
        rough, held = _best([search(miniature, family.scalars, s, _ROUGH, free) for s in starts])
        # A miniature can end on a boundary that the whole sample would leave.
        if rough.converged and held.shape[1] == (len(held) if free is None else free.shape[1]):
            if controls.is_rough:
                return Estimate.of(rough, held)
            if explores:
                # Its weights make the miniature look some forty times as precise as it is.
                rough, explores = _explore(miniature, family.scalars, rough, held, 4.0)
            # Where rows are dear and parameters few, a Hessian costs little more than a gradient.
            is_dear = family.has_dear_hessian or len(held) ** 2 > 100 * (family.cost - 1)
            starts, hessian = [rough.point], rough.hessian if is_dear else None

    with progress_bar("Fitting", "evaluations", enabled=family.has_dear_hessian) as bar:

        def counted(theta: Array, order: int) -> Evaluation:
            bar.update()
            return objective(theta, order)

        found, held = _best(
            [search(counted, family.scalars, s, controls, free, hessian) for s in starts]
        )
    is_multimodal = False
    if explores and found.converged:
        best, is_multimodal = _explore(objective, family.scalars, found, held, 1.0)
        if best is not found:
            found, held = search(objective, family.scalars, best.point, controls, free)
    return Estimate.of(found, held, details={"is_multimodal": True} if is_multimodal else {})


def _explore(
    objective: Objective, scalars: Sequence[Scalar], best: Maximum, free: Array, reach: float
) -> tuple[Maximum, bool]:
    """Jump a few standard errors at random and climb again; also say if another maximum was met.

    Under a heavy-tailed link, each choice of which outliers to give up has its own maximum.
    """
    rng, first = np.random.default_rng(0), len(free) - len(scalars)
    is_multimodal, misses = False, 0
    while misses < (_PATIENCE if is_multimodal else _PROBES):
        covariance = inverse_within(-best.hessian, free)
        jump = square_root(covariance) @ rng.standard_normal(len(free)) * reach * (3, 6)[misses % 2]
        jump[first:] = np.clip(jump[first:], -1, 1) * free[first:].any(axis=1)
        probe = replace(_PROBE, until=functools.partial(_is_near, best, reach))
        found, held = search(objective, scalars, best.point + jump, probe, free)
        gap, misses = found.value - best.value, misses + 1
        if (
            found.converged
            and abs(gap) > 1e-3 + 1e-9 * abs(best.value)
            and held.shape == free.shape
        ):
            is_multimodal = True
            best, misses = (found, 0) if gap > 0 else (best, misses)
    return best, is_multimodal


def _is_near(best: Maximum, reach: float, theta: Array) -> bool:
    """Whether a search has come back to within `reach` standard errors of a known maximum."""
    return bool((best.point - theta) @ best.hessian @ (theta - best.point) < reach**2)


def _best(searches: list[tuple[Maximum, Array]]) -> tuple[Maximum, Array]:
    return searches[best_of([found for found, _ in searches])]


def centred_start(model: Model, likelihood: Likelihood) -> Array:
    """No slopes, and intercepts that give each outcome's share of successes."""
    start = np.zeros(model.nparams)
    start[model.coordinates.coefficients :] = [scalar.start for scalar in likelihood.family.scalars]
    for j, link in enumerate(model.family.links[: len(model.spec.outcomes)]):
        sample, design = model._equation_samples[j], model.spec.equations[j].design
        start[model.coordinates.slots[j]] = separation.centred_start(
            sample.thinned or sample, design, link
        )
    return start


def carried_over(theta: Array, sample: Sample, design: Design, link: Link) -> Array:
    """A logit's theta for another link, matched at the overall share of successes."""
    if link.name == "logit":
        return theta
    share = separation.success_share(sample)
    slopes = theta - separation.centred_start(sample, design, special.logit)
    ratio = share * (1 - share) / link.inverse_deriv(link(share))
    return separation.centred_start(sample, design, link) + slopes * ratio


def pilot_start(model: Model, likelihood: Likelihood) -> Array:
    """Each equation's logit fit, carried over to its own link."""
    centred = centred_start(model, likelihood)
    start = centred.copy()
    for j, pilot in enumerate(model._pilots):
        if pilot.theta is not None:
            sample, design = model._equation_samples[j], model.spec.equations[j].design
            start[model.coordinates.slots[j]] = carried_over(
                pilot.theta, sample.thinned or sample, design, model.family.links[j]
            )
    if all(link.name == "logit" or not link.log_concave for link in likelihood.family.links):
        return start
    # A light-tailed link can find a logit's outliers all but impossible.
    floor = 1.5 * sum(pilot.value for pilot in model._pilots if pilot.theta is not None)
    for _ in range(6):
        if floor == 0 or likelihood(start, 0).value > floor:
            return start
        start = (start + centred) / 2
    return centred
