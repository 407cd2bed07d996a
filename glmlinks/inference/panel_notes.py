"""What a summary says of fixed effects, whether they are absorbed or written as dummies."""

import numpy as np

from glmlinks.fitting.fit import Fit
from glmlinks.fitting.fixed_effects import MOST_STRAIN
from glmlinks.inference.fitted import Inference

#: The rows for each level below which a fit is biased, with the correction and without it.
_FEWEST_TO_CORRECT, _FEWEST_UNCORRECTED = 4.5, 20
_MANY_LEVELS, _STRAIN_TO_WARN = 30, 1.7


def absorbed_facts(fit: Fit) -> list[tuple[str, str]]:
    """The absorbed factors, for the head of a summary."""
    absorbed = fit.problem.spec.absorbed
    factors = absorbed.factors if absorbed else ()
    return [("Absorbed", f"{factor.name}, {len(factor.cells):,} levels") for factor in factors]


def short_panel_note(inference: Inference) -> str:
    """Why a fit has too few rows for each effect that it estimates; empty if it has enough."""
    fit, trials = inference.fit, inference.totals["trials"]
    if fit.estimator.corrects_bias and trials < _FEWEST_TO_CORRECT * fit.absorbed_rank:
        return (
            f"With {trials / fit.absorbed_rank:.1f} rows for each fixed effect, the correction is "
            "rough. gl.clogit needs none."
        )
    if fit.absorbed and not fit.absorbed.strain < _STRAIN_TO_WARN:
        return (
            "The predictors are so strong that many levels are fitted almost perfectly. The "
            "correction is then rough, and may be off by a tenth or more. gl.clogit needs none."
        )
    family, spec = fit.problem.family, fit.problem.spec
    if family.is_least_squares or fit.estimator.is_penalised:
        return ""
    for part in (part for equation in spec.equations for part in equation.design.estimated_parts):
        levels = part.stop - part.start + 1
        is_factor = part.factors and all(factor.levels for factor in part.factors)
        if is_factor and levels >= _MANY_LEVELS and trials < _FEWEST_UNCORRECTED * levels:
            name = ":".join(name for factor in part.factors for name in factor.variables)
            return (
                f"{part.term} has only {trials / levels:.1f} rows a level, which biases the other "
                f"coefficients away from zero, by about {100 / max(trials / levels - 1, 1):.0f}%. "
                f"Absorb it, as in 'y ~ x | {name}', which corrects that; or use gl.clogit."
            )
    return ""


def absorbed_notes(fit: Fit) -> list[str]:
    """What was set aside and what was corrected."""
    absorbed, effects = fit.problem.spec.absorbed, fit.absorbed
    if absorbed is None or effects is None:
        return []
    notes = [
        f"{factor.name} adds nothing, since another absorbed factor divides its levels further."
        for factor in absorbed.factors
        if factor.is_nested
    ]
    if effects.set_aside:
        counts = {name: np.isinf(own).sum() for name, own in effects.by_factor(absorbed).items()}
        levels = " and ".join(f"{count:,} of {name}" for name, count in counts.items() if count)
        notes.append(
            f"Set aside: {effects.set_aside:,.0f} rows that the fixed effects predict perfectly, "
            f"as in a level whose outcome never varies. Levels with an infinite effect: {levels}."
        )
    if fit.estimator.corrects_bias:
        notes.append(
            "Coefficients and average effects are corrected for the bias from estimating the fixed "
            "effects (Fernandez-Val and Weidner). That assumes strictly exogenous regressors, so "
            "no lagged outcome. The log-likelihood is the uncorrected fit's."
        )
        if not effects.strain < MOST_STRAIN:
            notes.append(
                "One step of correction would overshoot, so the corrected score was solved."
            )
    elif absorbed.sets_aside:
        notes.append(
            "Not corrected: with few rows in a level, coefficients are biased away from 0."
        )
    return notes
