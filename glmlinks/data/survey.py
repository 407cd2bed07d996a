"""A survey's design. It is read from all rows, so that those of a fit can be a domain of it."""

import functools
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.label_keys import crossed
from glmlinks.data.messages import listing
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.records import Records, replicate_key
from glmlinks.data.reading.spelling import tidy
from glmlinks.data.reading.table import Table
from glmlinks.data.rows import read_rows
from glmlinks.data.sample import Sample
from glmlinks.numerics import Array

SURVEY_OPTIONS = ("strata", "psu", "fpc", "replicate_weights", "replicate_scale")


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """Strata of primary sampling units (PSUs), or else replicate weights.

    Attributes
    ----------
    strata : Index
        Their labels; the one label 0 if there are none.
    psus, fractions : ndarray
        For each stratum, how many PSUs were drawn, and their share of those in the population.
    replicates : int
    replicate_scale : float
    """

    strata: pd.Index
    psus: Array
    fractions: Array
    replicates: int = 0
    replicate_scale: float = 1.0

    def stratum_of(self, sample: Sample) -> Array:
        """The position of each row's stratum."""
        if "strata" not in sample.labels:
            return np.zeros(sample.size, dtype=np.intp)
        labels = sample.labels["strata"]
        return self.strata.get_indexer(labels.categories).take(labels.codes)

    @property
    def factors(self) -> Array:
        """What multiplies the squared deviations of each stratum's PSUs from their mean."""
        return (1 - self.fractions) * self.psus / np.maximum(self.psus - 1, 1)


def rowwise_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A model's options, with each replicate weight as a row-wise option of its own."""
    options = dict(options)
    given, scale = options.pop("replicate_weights", None), options.get("replicate_scale")
    has_strata = any(name in options for name in ("strata", "psu", "fpc"))
    if has_strata and "groups" in options:
        options.setdefault("psu", options["groups"])
    if given is None and scale is None:
        return options
    if isinstance(given, pd.DataFrame):
        given = [column for _, column in given.items()]
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        given = given.T
    if given is None or isinstance(given, str) or len(given) < 2:
        raise ValueError("replicate_weights must be a list of two or more columns, or a matrix.")
    if has_strata or "sampling_weights" not in options:
        raise ValueError(
            "replicate_weights go with sampling_weights=, the weights of the full sample. They "
            "hold the design already, so leave out strata=, psu= and fpc=."
        )
    if not (isinstance(scale, numbers.Real) and 0 < float(scale) < np.inf):
        raise ValueError(
            "replicate_weights need a positive replicate_scale=, which the survey's guide gives. "
            "With R replicates it is 1 / R for BRR or a bootstrap, (R - 1) / R for JK1, 1 for "
            "JK2, 4 / R for successive differences, and 1 / (R * (1 - k)**2) for Fay's method."
        )
    return options | {replicate_key(i): column for i, column in enumerate(given)}


def design_options(options: Mapping[str, Any]) -> list[str]:
    """Those of the `rowwise_options` that serve only the variance."""
    replicates = [name for name in options if name.startswith("replicate_weights")]
    return [name for name in ("strata", "psu", "fpc") if name in options] + replicates


def require_design(records: Records) -> Records:
    """Refuse a row that lacks only its place in the design: dropping it would move estimates."""
    for name in design_options(records.gaps):
        if count := records.gaps[name].sum():
            raise ValueError(
                f"{name} is missing in {count:,} row(s) that are otherwise complete. Fill it in, "
                "or leave those rows out with subset=."
            )
    return records


def learn_design(table: Table, options: Mapping[str, Any]) -> SurveyDesign | None:
    """The design that the `rowwise_options` describe, if any."""
    if "replicate_scale" in options:
        count = next(i for i in range(len(options)) if replicate_key(i) not in options)
        nothing = np.zeros(0)
        return SurveyDesign(
            pd.Index([]), nothing, nothing, count, float(options["replicate_scale"])
        )
    used = {name: options[name] for name in ("strata", "psu", "fpc") if name in options}
    if not used:
        return None
    if "freq_weights" in options and "psu" not in used:
        used["freq_weights"] = options["freq_weights"]
    records = table.read(functools.partial(read_rows, [], {}, used, set()), [], used)
    census = records.reduce(_census, lambda a, b: pd.concat([a, b]))
    if "psu" in used:
        census = census.drop_duplicates()  # a PSU can lie in several partitions
    by_stratum = census.groupby("strata")
    psus, fractions = by_stratum["count"].sum(), by_stratum["fpc"].max()
    if len(varying := psus.index[by_stratum["fpc"].min() < fractions]):
        raise ValueError(f"fpc must be constant within a stratum, but varies{_in(varying, used)}.")
    if fractions.max() > 1:
        if len(small := psus.index[fractions < psus]):
            raise ValueError(
                f"fpc is less than the number of PSUs that were drawn{_in(small, used)}. Give the "
                "population's number of PSUs in every stratum, or the share drawn in every one."
            )
        fractions = psus / fractions
    if fractions.min() == 1:
        raise ValueError(
            "By fpc, every PSU of the population was drawn, which leaves no sampling error. For no "
            "correction, leave out fpc=."
        )
    if fractions.min() < 0:
        raise ValueError(f"fpc must not be negative, but holds {fractions.min():g}.")
    if len(lonely := psus.index[(psus < 2) & (fractions < 1)]):
        raise ValueError(
            f"There is only one PSU{_in(lonely, used)}, which gives no variance. If you dropped "
            "rows, pass all of them and select with subset=. Otherwise merge that stratum with a "
            "similar one; or, if its PSU was certain to be drawn, give it an fpc of 1."
        )
    return SurveyDesign(psus.index, psus.to_numpy(float), fractions.to_numpy(float))


def _census(records: Records) -> pd.DataFrame:
    """A row for each PSU; or, where rows are the PSUs, for each stratum with their count."""
    options = records.options
    keys = {name: options[name] for name in ("strata", "psu", "fpc") if name in options}
    cells = crossed([cols.categorical(values) for values in keys.values()])
    rows = np.zeros(len(cells.categories), dtype=np.intp)
    rows[cells.codes] = np.arange(records.size)
    found = {name: np.asarray(values[rows]) for name, values in keys.items()}
    count = 1.0 if "psu" in keys else np.bincount(cells.codes, options.get("freq_weights"))
    return pd.DataFrame({"strata": 0, "fpc": 0.0, **found, "count": count})


def _in(strata: pd.Index, used: Mapping[str, Any]) -> str:
    noun = "stratum" if len(strata) == 1 else "strata"
    return f" in the {noun} {listing(map(tidy, strata.tolist()))}" if "strata" in used else ""
