"""Whether the prior drives a posterior, by power scaling (Kallioinen and others, 2024)."""

import numpy as np
import pandas as pd
lazy from arviz_stats.base import array_stats

from glmlinks.bayes.criteria import spread_out
from glmlinks.data.messages import listing
from glmlinks.fitting.parameters import Parameters
from glmlinks.numerics import Array

#: The authors' threshold, and their powers.
_MARKED, _POWERS = 0.05, (0.99, 1.01)
_MOST_DRAWS = 4000


@np.errstate(all="ignore")
def table(parameters: Parameters, thetas: Array, loglikes: Array, densities: Array) -> pd.DataFrame:
    """How far each marginal moves as the ``prior`` or the ``likelihood`` is raised to a power."""
    thetas, loglikes, densities = (
        spread_out(x, _MOST_DRAWS) for x in (thetas, loglikes, densities)
    )
    # On the reported scale, where a uniform prior is flat and has no power to scale.
    prior = densities - loglikes
    prior -= sum(own.transform.log_slope(thetas[:, i]) for i, own in parameters.scalars.items())
    values, found = np.ascontiguousarray(parameters.reported(thetas).T)[:, None], {}
    for name, logs in (("prior", prior), ("likelihood", loglikes)):
        weights = (np.exp((power - 1) * (logs - logs.mean())) for power in _POWERS)
        lower, upper = (np.broadcast_to(own / own.sum(), values.shape) for own in weights)
        found[name] = array_stats.power_scale_sense(values, lower, upper, *_POWERS)
    frame = pd.DataFrame(found, parameters.names)
    kinds = np.where(frame["likelihood"] >= _MARKED, "prior-data conflict", "strong prior")
    return frame.assign(diagnosis=np.where(frame["prior"] >= _MARKED, kinds, ""))


def notes(frame: pd.DataFrame) -> list[str]:
    """What a summary says of such a `table`."""
    if not len(driven := frame.index[frame["diagnosis"] != ""]):
        return []
    return [
        f"The prior drives the result for {listing(driven, quote=False)}, by power scaling. See "
        "prior_sensitivity(), and try other priors."
    ]
