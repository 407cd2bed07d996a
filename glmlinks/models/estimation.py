"""Maximum likelihood for any model: check separation, find a start, and climb."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from glmlinks.data.messages import listing
from glmlinks.inference.likelihood import Likelihood
from glmlinks.inference.search import Controls, Estimate, restricted, search
from glmlinks.models import separation
from glmlinks.models.separation import Pilot, SeparationError
from glmlinks.numerics import Array
from glmlinks.numerics.newton import Evaluation, Maximum, Objective, best_of
from glmlinks.numerics.progress import progress_bar

if TYPE_CHECKING:
    from glmlinks.models.base import Model

#: A search on a miniature only has to come near.
_ROUGH = Controls(tol=1e-3, maxiter=40)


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
    starts = [controls.start]
    if controls.start is None:
        starts = model._starts(pilot_start(model, miniature or likelihood))
    found, free = climb(likelihood, likelihood, miniature, starts, controls, free)  # type: ignore[arg-type]
    return Estimate.of(found, free, separation=cones if any(cones) else ())


def climb(
    likelihood: Likelihood,
    objective: Objective,
    miniature: Objective | None,
    starts: list[Array],
    controls: Controls,
    free: Array | None = None,
) -> tuple[Maximum, Array]:
    """The best maximum from several starts, which a miniature of the objective narrows down."""
    scalars, hessian = likelihood.family.scalars, controls.hessian
    if miniature is not None and controls.start is None:
        rough, held = _best([search(miniature, scalars, start, _ROUGH, free) for start in starts])
        # A miniature can end on a boundary that the whole sample would leave.
        if rough.converged and held.shape[1] == (len(held) if free is None else free.shape[1]):
            # Where rows are dear and parameters few, a Hessian costs little more than a gradient.
            family = likelihood.family
            is_dear = family.has_dear_hessian or len(held) ** 2 > 100 * (family.cost - 1)
            starts, hessian = [rough.point], rough.hessian if is_dear else None
    if not likelihood.family.has_dear_hessian:
        return _best([search(objective, scalars, s, controls, free, hessian) for s in starts])
    with progress_bar("Fitting", "evaluations") as bar:

        def counted(theta: Array, order: int) -> Evaluation:
            bar.update()
            return objective(theta, order)

        return _best([search(counted, scalars, s, controls, free, hessian) for s in starts])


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


def pilot_start(model: Model, likelihood: Likelihood) -> Array:
    """Each equation's logit fit, carried over to its own link."""
    centred = centred_start(model, likelihood)
    start = centred.copy()
    for j, pilot in enumerate(model._pilots):
        if pilot.theta is not None:
            link, sample = model.family.links[j], model._equation_samples[j]
            sample, design = sample.thinned or sample, model.spec.equations[j].design
            share = separation.success_share(sample)
            slopes = pilot.theta - separation.centred_start(sample, design, special.logit)
            ratio = (
                1.0
                if link.name == "logit"
                else share * (1 - share) / link.inverse_deriv(link(share))
            )
            start[model.coordinates.slots[j]] += slopes * ratio
    if all(link.name == "logit" or not link.log_concave for link in likelihood.family.links):
        return start
    # A light-tailed link can find a logit's outliers all but impossible.
    floor = 1.5 * sum(pilot.value for pilot in model._pilots if pilot.theta is not None)
    for _ in range(6):
        if floor == 0 or likelihood(start, 0).value > floor:
            return start
        start = (start + centred) / 2
    return centred
