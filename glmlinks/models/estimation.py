"""Maximum likelihood for any model: check separation, find a start, and climb."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from glmlinks.data.formula.design import Design
from glmlinks.data.messages import listing
from glmlinks.data.sample import Sample
from glmlinks.fitting import separation
from glmlinks.fitting.maxima import NEAR, Landscape, Peak, distinct
from glmlinks.fitting.problem import Likelihood
from glmlinks.fitting.search import Controls, Estimate, restricted
from glmlinks.fitting.separation import SeparationError
from glmlinks.links import Link
from glmlinks.numerics import Array
from glmlinks.numerics.progress import progress_bar

if TYPE_CHECKING:
    from glmlinks.models.base import Model

#: A search on a subsample only has to come near.
_ROUGH = Controls(tol=1e-3, maxiter=40)
_MOST_RIVALS = 10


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
    use_subsample = all(pilot.is_thinned for pilot in pilots[: len(model.spec.outcomes)])
    subsample = likelihood.thinned if use_subsample else None
    starts = (
        model._starts(pilot_start(model, subsample or likelihood))
        if controls.start is None
        else [controls.start]
    )
    landscape = model._landscape(likelihood, {}, free)
    estimate = summarised(climb(landscape, starts, controls, use_subsample))
    return replace(estimate, separation=cones if any(cones) else ())


def climb(
    landscape: Landscape,
    starts: list[Array],
    controls: Controls,
    use_subsample: bool = True,
    more_starts: Callable[[], list[Array]] = list,
) -> list[Peak]:
    """The maxima, from the highest. A subsample of a large sample narrows the starts down."""
    likelihood, hessian = landscape.likelihood, controls.hessian
    family, size = likelihood.family, len(landscape.free)
    if use_subsample and likelihood.thinned is not None and controls.start is None:
        subsample = replace(landscape, likelihood=likelihood.thinned)
        rough, *others = distinct(subsample.climb(start, _ROUGH) for start in starts)
        # A subsample can end on a boundary that the whole sample would leave.
        if rough.maximum.converged and rough.free.shape == landscape.free.shape:
            if controls.is_rough:
                return [rough]
            starts = [peak.maximum.point for peak in (rough, *others[:1])]
            # Where rows are costly and parameters few, a Hessian costs little more than a gradient.
            is_costly = family.has_costly_hessian or size**2 > 100 * (family.cost - 1)
            hessian = rough.maximum.hessian if is_costly else None
    with progress_bar("Fitting", "evaluations", enabled=family.has_costly_hessian) as bar:
        counted = replace(landscape, on_evaluation=bar.update)
        peaks = distinct(counted.climb(start, controls, hessian) for start in starts)
        return counted.explore(peaks, controls, more_starts) if controls.explores else peaks


def summarised(peaks: list[Peak]) -> Estimate:
    """The highest maximum, with the points and values of any that come near it."""
    best, *others = (peak.maximum for peak in peaks)
    rivals = [[m.point, float(m.value)] for m in others if m.value > best.value - NEAR]
    details = {"is_multimodal": True, "rivals": rivals[:_MOST_RIVALS]} if others else {}
    return Estimate.of(best, peaks[0].free, details=details)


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
