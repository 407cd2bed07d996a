"""A posterior in the form that ArviZ reads, before and after its version 1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmlinks.bayes.density import Density
from glmlinks.bayes.predictive import Replicates
from glmlinks.numerics import Array


def pointwise_groups(
    density: Density, thetas: Array, replicates: Replicates
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The groups that have a value for each row or unit, and their dimensions.

    `thetas` go by chain and draw. A row with a frequency weight appears that many times.
    """
    shape, flat = thetas.shape[:2], thetas.reshape(-1, thetas.shape[2])
    drawn = {name: values.reshape(*shape, -1) for name, values in replicates.drawn.items()}
    groups = {"posterior_predictive": named(drawn), "observed_data": named(replicates.observed)}
    dims = {name: ["row"] for name in groups["observed_data"]}
    if density.problem.family.no_sandwich:  # crossed effects have no independent units
        return groups, dims
    blocks = density.sample.unit_blocks(max(2**20 // len(flat), 8))
    logs = density.by_unit(np.hstack([density.unit_loglikes(flat, block) for block in blocks]).T)
    logs = np.repeat(logs, np.asarray(density.repeats, dtype=int), axis=0).T.reshape(*shape, -1)
    is_by_row = len(dims) == 1 and "groups" not in replicates.sample.labels
    name = next(iter(dims)) if is_by_row else next(iter(named({"joint": logs}, *dims)))
    dims.setdefault(name, ["group" if "groups" in replicates.sample.labels else "row"])
    return groups | {"log_likelihood": {name: logs}}, dims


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
    """The groups with `dims` hold only these `draws` of each chain."""
    import arviz

    def build(own: dict[str, Any], **options: Any) -> Any:
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**own, **options) if is_old else arviz.from_dict(own, **options)

    data = build({name: groups.pop(name) for name in ("posterior", "sample_stats")})
    if groups:
        pointwise = build(groups, dims=dims, coords={"draw": draws})
        for name in groups:
            data[name] = pointwise[name]
    return data
