"""R-hat and effective sample sizes, from arviz-stats, whose last two axes are chains and draws."""

import numpy as np
lazy from arviz_stats.base import array_stats

from glmlinks.numerics import Array

MAX_R_HAT, MIN_BULK_ESS, MIN_TAIL_ESS = 1.01, 1000, 400


@np.errstate(all="ignore")
def convergence(draws: Array) -> Array:
    """Bulk ESS, tail ESS and rank-normalised R-hat, for draws by chain, draw and parameter."""
    values = np.ascontiguousarray(draws.transpose(2, 0, 1))
    r_hat = array_stats.rhat(
        values
        if len(draws) > 1
        else values[:, :, : draws.shape[1] // 2 * 2].reshape(len(values), 2, -1)
    )
    return np.column_stack(
        [array_stats.ess(values), array_stats.ess(values, method="tail", prob=(0.05, 0.95)), r_hat]
    )


def is_good(measures: Array) -> bool:
    """Whether every parameter's `convergence` meets the marks."""
    bulk, tail, r_hat = measures.T
    return bool(((bulk >= MIN_BULK_ESS) & (tail >= MIN_TAIL_ESS) & (r_hat < MAX_R_HAT)).all())


def failure_note(measures: Array) -> str:
    """How far the parameters' `convergence` is from the marks."""
    bulk, tail, r_hat = measures.T
    return (
        f"The chains have not converged: the worst R-hat is {r_hat.max():.3f} (under {MAX_R_HAT} "
        f"is good), bulk ESS {bulk.min():.0f} ({MIN_BULK_ESS}) and tail ESS {tail.min():.0f} "
        f"({MIN_TAIL_ESS}). Raise max_draws, or use a tighter prior."
    )


def mean_error(values: Array) -> Array:
    """The Monte Carlo error of the mean over the last two axes."""
    return array_stats.mcse(values)
