"""Posteriors side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from glmlinks.bayes.criteria import Elpd
from glmlinks.bayes.posterior import Posterior
from glmlinks.comparison.criteria import named, require_same_data

_DECISIVE_DIC = 3


def compare(
    posteriors: Mapping[str, Posterior] | Sequence[Posterior], focus: str = "marginal"
) -> pd.DataFrame:
    """Set DIC, leave-one-out and Bayes factors side by side.

    Parameters
    ----------
    posteriors : dict of Posterior
        Of the same rows and responses; others are refused.
    focus : {"marginal", "conditional"}
        For DIC, as in `Posterior.dic`.

    Returns
    -------
    DataFrame
        A row per posterior, in which each difference is from the best.

        - ``dic``, ``pd``, ``delta_dic``, and ``dic_verdict``: "best", "indecisive" for a
          difference under 3, or "worse".
        - ``elpd_loo``, ``delta_elpd`` and its error ``delta_elpd_se``; and ``high_pareto_k``,
          the units that had to be refitted. The differences are NaN unless all models leave
          out the same units: rows, or the same groups.
        - ``log_marginal_likelihood``, and ``bayes_factor`` against the best.
        - ``converged``.
    """
    given = named(posteriors, Posterior)
    require_same_data(given)
    dics = [posterior.dic(focus) for posterior in given.values()]
    if len({dic.focus for dic in dics}) > 1:
        raise ValueError(
            "A conditional DIC compares only among random-intercept models. Use focus='marginal'."
        )
    table = pd.DataFrame(
        {"dic": [dic.dic for dic in dics], "pd": [dic.pd for dic in dics]}, list(given)
    )
    gaps = table["delta_dic"] = table["dic"] - table["dic"].min()
    table["dic_verdict"] = np.select(
        [gaps == 0, gaps < _DECISIVE_DIC], ["best", "indecisive"], "worse"
    )

    loos = [posterior.loo() for posterior in given.values()]
    best = max(loos, key=lambda loo: np.nan_to_num(loo.elpd, nan=-np.inf))
    table["elpd_loo"] = [loo.elpd for loo in loos]
    same_units = len({posterior.model.dataset.grouping() for posterior in given.values()}) == 1
    table["delta_elpd"] = table["elpd_loo"] - best.elpd if same_units else np.nan
    table["delta_elpd_se"] = [
        _error_of_difference(loo, best) if same_units else np.nan for loo in loos
    ]
    table["high_pareto_k"] = [loo.unreliable for loo in loos]

    logs = np.array([float(posterior.log_marginal_likelihood()) for posterior in given.values()])
    table["log_marginal_likelihood"], table["bayes_factor"] = logs, np.exp(logs - logs.max())
    return table.assign(converged=[posterior.converged for posterior in given.values()])


def _error_of_difference(loo: Elpd, best: Elpd) -> float:
    ours, theirs = loo.pointwise, best.pointwise
    if not ours.index.equals(theirs.index):
        if not ours.index.is_unique:
            return np.nan
        theirs = theirs.reindex(ours.index)
    return loo.error_of(ours.to_numpy() - theirs.to_numpy())
