"""The user's choices about standard errors, checked and turned into a covariance."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from glmlinks.data.messages import check_choice, check_keywords
from glmlinks.data.sample import Sample
from glmlinks.inference.covariance import COVARIANCE_TYPES

if TYPE_CHECKING:
    from glmlinks.models.base import Model


@dataclass(frozen=True)
class Settings:
    """The covariance options of `fit`.

    Attributes
    ----------
    cov_type, information, scale, use_t
        As in `fit`.
    corrects : bool
        Whether a clustered covariance has its small-sample factor.
    clusters : str
        The column of the cluster labels; empty if there are none, or they were an array.
    profiles : bool
        Whether tables give likelihood-ratio limits where normal theory fails. Fits stored in
        format 1 had none, and keep the intervals that they were saved with.
    """

    KEYWORDS: ClassVar = ("cov_type", "cov_kwds", "information", "scale", "use_t")

    cov_type: str = "nonrobust"
    information: str = "observed"
    scale: str | float | None = None
    use_t: bool = False
    corrects: bool = True
    clusters: str = ""
    profiles: bool = True

    @property
    def is_sandwich(self) -> bool:
        """Whether the errors hold without the likelihood being right."""
        return self.cov_type != "nonrobust"

    @classmethod
    def resolve(
        cls,
        model: Model,
        cov_type: str | None,
        cov_kwds: Mapping[str, Any] | None,
        information: str,
        scale: Any,
        use_t: bool | None,
    ) -> tuple[Any, Settings]:
        """Check the options. The model that is returned carries any cluster labels."""
        if cov_type is None:
            weighted = "sampling_weights" in model.spec.option_columns
            cov_type = "robust" if weighted else model._default_cov_type
        cov_type = {kind.lower(): kind for kind in COVARIANCE_TYPES}.get(
            str(cov_type).lower(), cov_type
        )
        check_choice("cov_type", cov_type, COVARIANCE_TYPES)
        check_choice("information", information, ["observed", "expected"])
        keywords = dict(cov_kwds or {})
        if (cov_type == "cluster") != bool(keywords) or (keywords and "groups" not in keywords):
            raise ValueError(
                "cov_type='cluster' and cov_kwds={'groups': 'column'} go together; "
                "no other covariance takes cov_kwds."
            )
        if keywords.pop("df_correction", True) is not True:
            raise ValueError("With clusters, t tests always have G - 1 degrees of freedom.")
        check_keywords(keywords, ["groups", "use_correction"])
        scale = _checked_scale(model, scale, cov_type)
        if keywords:
            model = _clustered(model, keywords["groups"])
        use_t = scale == "X2" or model._default_use_t if use_t is None else bool(use_t)
        corrects, groups = bool(keywords.get("use_correction", True)), keywords.get("groups")
        column = groups if isinstance(groups, str) else ""
        return model, cls(cov_type, information, scale, use_t, corrects, column)


def _checked_scale(model: Model, scale: Any, cov_type: str) -> str | float | None:
    if scale is None or scale == 1:
        return None
    if not model._has_dispersion:
        raise ValueError(f"scale= is for BinomialModel; {type(model).__name__} does not take it.")
    if cov_type != "nonrobust":
        raise ValueError("Sandwich errors already allow for overdispersion. Leave out scale=.")
    if isinstance(scale, str) and scale.upper() == "X2":
        model.dataset.require_in_memory("scale='X2', unlike cov_type='robust',")
        return "X2"
    if isinstance(scale, str) or not 0 < scale < np.inf:
        raise ValueError(f"scale must be 'X2' or a positive number, not {scale!r}.")
    return float(scale)


def _clustered(model: Model, groups: Any) -> Model:
    if np.ndim(groups) == 2 and np.shape(groups)[1] > 1:
        raise ValueError("Errors are clustered one way only. Give one label per row.")
    dataset = model.dataset
    sample = dataset.labelled(cluster=groups)
    if sample.sum(lambda block: np.sum(block.labels["cluster"].codes < 0)):
        dataset = dataset.without_unlabelled(groups)
    else:
        dataset = replace(dataset, rows=sample)
    if "groups" in model.spec.option_columns:
        require_constant_in_groups(
            dataset.sample,
            lambda block: block.labels["cluster"].codes,
            "Each group must lie within one cluster. Cluster on the groups or on something larger.",
        )
    return model.clone(dataset)


def require_constant_in_groups(sample: Sample, values: Any, message: str) -> None:
    """Refuse row-wise values that change within a group."""

    def changes(block: Sample) -> int:
        return np.sum((np.diff(values(block)) != 0) & (np.diff(block.labels["groups"].codes) == 0))

    if sample.sum(changes, units=True):
        raise ValueError(message)
