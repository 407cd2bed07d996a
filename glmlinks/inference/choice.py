"""From the arguments of ``fit`` to a covariance."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import check_choice, check_count, check_keywords
from glmlinks.data.reading.columns import label_columns
from glmlinks.data.sample import Sample, require_constant_in_groups
from glmlinks.fitting.problem import Problem
from glmlinks.inference.clusters import ENOUGH_CLUSTERS, Clustered, Grouping
from glmlinks.inference.covariance import Covariance, Sandwich
from glmlinks.inference.resampling import FEWEST_REPS, Bootstrap, Replicated
from glmlinks.inference.surveys import Linearised, with_psus

_CLUSTER_KEYWORDS = ("groups", "use_correction", "df_correction")
#: Each ``cov_type``: its class, and its ``cov_kwds``. Saved files name a covariance by this key.
COVARIANCES: dict[str, tuple[type[Covariance], tuple[str, ...]]] = {
    "nonrobust": (Covariance, ()),
    **dict.fromkeys(["HC0", "HC1", "HC2", "HC3", "robust"], (Sandwich, ())),
    **dict.fromkeys(["cluster", "CR1", "CR3"], (Clustered, _CLUSTER_KEYWORDS)),
    "bootstrap": (Bootstrap, ("groups", "reps", "seed", "progress")),
    "survey": (Linearised, ()),
    "replicates": (Replicated, ()),
}
_MOST_WAYS = 4


def choose(
    problem: Problem,
    cov_type: str | None,
    cov_kwds: Mapping[str, Any] | None,
    information: str,
    scale: Any,
    use_t: bool | None,
) -> tuple[Covariance, Dataset]:
    """The covariance that the arguments ask for, and the rows that it can use."""
    keywords, dataset = dict(cov_kwds or {}), problem.dataset
    cov_type = _checked_type(problem, cov_type, keywords)
    check_choice("information", information, ["observed", "expected"])
    kind, scale = COVARIANCES[cov_type][0], _checked_scale(problem, scale, cov_type)
    if kind.is_sandwich and problem.family.no_sandwich:
        raise ValueError(problem.family.no_sandwich)
    own: dict[str, Any] = {}
    if kind is Bootstrap and keywords.get("groups") is None and dataset.spec.survey is None:
        keywords["groups"] = _panels(dataset)
    if keywords.get("groups") is not None:
        dataset, own["ways"] = _with_clusters(dataset, keywords["groups"])
    if {"psu", "groups"} <= set(dataset.spec.option_columns):
        _require_whole_groups(dataset, with_psus(dataset).sample, "PSU")
    if kind is Replicated and "groups" in dataset.spec.option_columns:
        message = "replicate_weights must be constant within each group, since that is the unit."
        require_constant_in_groups(dataset.sample, lambda block: block.replicates.T, message)
    if kind is Clustered:
        own["corrects"] = bool(keywords.get("use_correction", True))
        # To ask for Stata's errors without their factor is to ask for Stata's errors.
        is_open = cov_type == "cluster" and own["corrects"]
        own["is_jackknife"] = None if is_open else cov_type == "CR3"
    elif kind is Bootstrap:
        own |= _bootstrap_options(dataset, keywords, len(own.get("ways", ())))
    has_few = dataset.spec.survey is not None or (kind is Bootstrap and "ways" in own)
    if use_t is None and (problem.family.is_least_squares or scale == "X2" or has_few):
        use_t = True
    if use_t is not None or kind is not Clustered:  # clusters settle it once they see the fit
        use_t = bool(use_t)
    return kind(cov_type, information, scale, use_t, **own), dataset


def _checked_type(problem: Problem, cov_type: str | None, keywords: Mapping[str, Any]) -> str:
    survey = problem.spec.survey
    if survey is not None:
        default = "replicates" if survey.replicates else "survey"
    elif "sampling_weights" in problem.spec.option_columns:
        default = "robust"
    elif problem.family.is_quasi:
        default = "HC0"
    else:
        default = "HC1" if problem.family.is_least_squares else "nonrobust"
    cov_type = default if cov_type is None else cov_type
    cov_type = {kind.lower(): kind for kind in COVARIANCES}.get(str(cov_type).lower(), cov_type)
    check_choice("cov_type", cov_type, COVARIANCES)
    if survey is not None:
        resamples = cov_type == "bootstrap" and not survey.replicates and "groups" not in keywords
        if not (cov_type == default or resamples):
            raise ValueError(
                f"cov_type={cov_type!r} would ignore the survey's design. Leave out cov_type and "
                "cov_kwds; or, with strata and PSUs, use 'bootstrap' without groups."
            )
    elif cov_type in ("survey", "replicates"):
        raise ValueError("Survey errors need the model's strata=, psu= or replicate_weights=.")
    kind, known = COVARIANCES[cov_type]
    if problem.family.is_quasi and not kind.is_sandwich:
        raise ValueError(f"{problem.family.no_likelihood} Use 'HC0', clusters or the bootstrap.")
    if (kind is Clustered and keywords.get("groups") is None) or (keywords and not known):
        raise ValueError(
            "cov_type='cluster' and cov_kwds={'groups': 'column'} go together; but for 'CR1', "
            "'CR3' and 'bootstrap', no other covariance takes cov_kwds."
        )
    check_keywords(keywords, known)
    if keywords.get("df_correction", True) is not True:
        raise ValueError("With clusters, t tests always have G - 1 degrees of freedom.")
    return cov_type


def _checked_scale(problem: Problem, scale: Any, cov_type: str) -> str | float | None:
    if scale is None or scale == 1:
        return None
    if not problem.family.is_binomial:
        raise ValueError("scale= is for BinomialModel; this model does not take it.")
    if cov_type != "nonrobust":
        raise ValueError("Sandwich errors already allow for overdispersion. Leave out scale=.")
    if isinstance(scale, str) and scale.upper() == "X2":
        return "X2"
    if isinstance(scale, str) or not 0 < scale < np.inf:
        raise ValueError(f"scale must be 'X2' or a positive number, not {scale!r}.")
    return float(scale)


def _bootstrap_options(dataset: Dataset, keywords: Mapping[str, Any], ways: int) -> dict[str, Any]:
    dataset.require_in_memory("The bootstrap")
    if ways > 1:
        raise ValueError("The bootstrap draws clusters one way only. Use cov_type='cluster'.")
    reps, seed = keywords.get("reps", 999), keywords.get("seed")
    check_count("reps", reps, FEWEST_REPS)
    if not isinstance(seed, numbers.Integral):
        seed = np.random.default_rng(seed).integers(2**31)  # drawn once, so that it can be shown
    return {
        "reps": int(reps),
        "seed": int(seed),
        "progress": bool(keywords.get("progress", True)),
        "in_survey": dataset.spec.survey is not None,
    }


def _panels(dataset: Dataset) -> Any:
    """The levels of the largest absorbed factor, if they are many enough to draw; else None."""
    if dataset.spec.absorbed is None or (levels := dataset.sample.absorbed) is None:
        return None
    # Drawing rows would leave each level fewer distinct ones, and so add to the bias.
    return levels.codes[0] if levels.sizes[0] >= ENOUGH_CLUSTERS else None


def _ways(groups: Any) -> list[Any]:
    """Each way's column name or labels."""
    ways = label_columns(groups)
    if not 0 < len(ways) <= _MOST_WAYS:
        raise ValueError(f"Errors are clustered in one to {_MOST_WAYS} ways, not {len(ways)}.")
    return ways


def _with_clusters(dataset: Dataset, groups: Any) -> tuple[Dataset, tuple[Grouping, ...]]:
    """The dataset of the rows that have every label, and those labels."""
    ways, samples = _ways(groups), {}
    for i, way in enumerate(ways):
        samples[i] = dataset.labelled(cluster=way)
        if samples[i].sum(lambda block: np.sum(block.labels["cluster"].codes < 0)):
            dataset = dataset.without_unlabelled(way)
            samples = {i: dataset.sample}  # the earlier ways are of more rows, and are read again
    found = []
    for i, way in enumerate(ways):
        sample = samples[i] if i in samples else dataset.labelled(cluster=way)
        _require_whole_groups(dataset, sample, "cluster")
        labels = sample.labels["cluster"] if isinstance(sample, Sample) else None
        found.append(Grouping(way if isinstance(way, str) else "", labels))
    return dataset, tuple(found)


def _require_whole_groups(dataset: Dataset, sample: Sample, unit: str) -> None:
    if "groups" in dataset.spec.option_columns:
        require_constant_in_groups(
            sample,
            lambda block: block.labels["cluster"].codes,
            f"Each group must lie within one {unit}. Use the groups, or something larger.",
        )
