"""A posterior in the form that ArviZ reads, before and after its version 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import arviz

from glmlinks.bayes.density import Density
from glmlinks.bayes.predictive import Replicates
from glmlinks.numerics import Array

_RAMP = 1e-9


def pointwise_groups(
    density: Density, thetas: Array, replicates: Replicates | None
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The groups that have a value for each row or unit, and their dimensions.

    `thetas` go by chain and draw. A row with a frequency weight appears that many times. A model
    without probabilities has no `replicates`, and gets the log-likelihood alone.
    """
    shape, flat = thetas.shape[:2], thetas.reshape(-1, thetas.shape[2])
    groups: dict[str, Any] = {}
    if replicates is not None:
        drawn, observed = without_gaps(replicates)
        drawn = {name: values.reshape(*shape, -1) for name, values in drawn.items()}
        groups = {"posterior_predictive": named(drawn), "observed_data": named(observed)}
    dims = {name: ["row"] for name in groups.get("observed_data", ())}
    if density.problem.family.no_sandwich:  # crossed effects have no independent units
        return groups, dims
    blocks = density.sample.unit_blocks(max(2**20 // len(flat), 8))
    logs = density.by_unit(np.hstack([density.unit_loglikes(flat, block) for block in blocks]).T)
    # ArviZ fails to smooth a constant, as of a matched set whose rows are alike. A slight ramp has
    # the light tail that such a unit deserves.
    logs[np.ptp(logs, axis=1) < _RAMP] += np.linspace(-_RAMP, _RAMP, len(flat))
    logs = np.repeat(logs, np.asarray(density.repeats, dtype=int), axis=0).T.reshape(*shape, -1)
    has_groups = "groups" in density.whole.labels
    is_by_row = len(dims) == 1 and not has_groups
    name = next(iter(dims)) if is_by_row else next(iter(named({"joint": logs}, *dims)))
    dims.setdefault(name, ["group" if has_groups else "row"])
    return groups | {"log_likelihood": {name: logs}}, dims


def without_gaps(replicates: Replicates) -> tuple[dict[str, Array], dict[str, Array]]:
    """The draws and the data, with an outcome under selection as the success of both.

    That outcome is missing in other rows in each draw, and ArviZ's plots misread missing values.
    """
    drawn, observed = dict(replicates.drawn), replicates.observed
    first, *others = drawn
    for name in others:
        if np.isnan(drawn[name]).any() or np.isnan(observed[name]).any():
            for own in (drawn, observed):
                own[f"{first} & {name}"] = np.nan_to_num(own.pop(name)).astype(int)
    return drawn, observed


def named(arrays: Mapping[Any, Array], *taken: str) -> dict[str, Array]:
    """Under names that ArviZ takes: it keeps some for dimensions, and reads a slash as a path."""
    found: dict[str, Array] = {}
    for name, values in arrays.items():
        key = str(name).replace("/", "\N{DIVISION SLASH}")
        while key in ("chain", "draw", "row", "group", *taken, *found):
            key += "_"
        found[key] = values
    return found


def to_arviz(groups: dict[str, Any], dims: dict[str, list[str]], draws: Array) -> Any:
    """The groups with `dims` hold only these `draws` of each chain, and the others are cut to them.

    ArviZ divides the posterior's effective size by the log-likelihood's number of draws. A longer
    posterior would shorten the tails that it smooths, and give false alarms of Pareto's k. So the
    whole chains are in groups of their own, whose names start with ``full_``.
    """

    def build(own: dict[str, Any], **options: Any) -> Any:
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**own, **options) if is_old else arviz.from_dict(own, **options)

    chains = {name: groups.pop(name) for name in ("posterior", "sample_stats")}
    whole = build(chains)
    for name, own in chains.items():
        groups[name] = {key: values[:, draws] if dims else values for key, values in own.items()}
    # A parameter may have an outcome's name, but not its dimensions.
    coords = {"draw": draws} if dims else None
    data = build({name: groups.pop(name) for name in chains}, coords=coords)
    if groups:
        pointwise = build(groups, dims=dims, coords=coords)
        for name in groups:
            data[name] = pointwise[name]
    for name in chains:
        data[f"full_{name}"] = whole[name]
    return data
