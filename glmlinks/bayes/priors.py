"""A prior as the user states it, before it meets a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.fitting.parameters import by_label
from glmlinks.links import distribution_name
from glmlinks.storage.codec import Storable

#: Each part of a prior: the range that it must cover, if that is fixed, and an example.
_RANGES = {
    "coef": ((-np.inf, np.inf), "norm(0, 5)"),
    "precision": ((0, np.inf), "gamma(1)"),
    "sigma": ((0, np.inf), "halfnorm(scale=2)"),
    "rho": (None, "beta(2, 2, loc=-1, scale=2)"),
}


@dataclass(frozen=True, repr=False)
class Prior(Storable, stored_as="prior"):
    """The prior of `sample`. What is left out keeps its default.

    The defaults are proper and weakly informative. They are scaled to the predictors and to the
    link, so that neither units nor a link's mere width move a Bayes factor. Correlations are
    uniform.

    Parameters
    ----------
    coef : frozen scipy.stats distribution or dict, optional
        For each coefficient, in the data's own units. It must cover the real line. Its
        parameters may be arrays, with an entry for each coefficient, or Series labelled by them.
        A dict gives some coefficients or terms a distribution each.
    precision : frozen scipy.stats distribution, optional
        For ``1 / sigma**2`` of a random effect.
    sigma : frozen scipy.stats distribution or dict, optional
        For the standard deviations of random effects, from 0 to inf. A dict goes by their names.
    rho : frozen scipy.stats distribution or dict, optional
        For correlations, over their whole range, such as ``stats.beta(2, 2, loc=-1, scale=2)``.

    Examples
    --------
    Hahn and Soyer's:

    >>> from scipy import stats
    >>> prior = Prior(coef=stats.norm(0, 50**0.5), precision=stats.gamma(0.05, scale=20))

    What is known of one coefficient:

    >>> prior = Prior(coef={"smoke": stats.norm(0.4, 0.2)}, sigma=stats.halfnorm(scale=2))
    """

    coef: Any = None
    precision: Any = None
    sigma: Any = None
    rho: Any = None

    def __post_init__(self) -> None:
        if self.sigma is not None and self.precision is not None:
            raise ValueError("Give sigma or precision, not both.")
        for name, (ends, example) in _RANGES.items():
            given = getattr(self, name)
            is_named = isinstance(given, Mapping) and name != "precision"
            for own in given.values() if is_named else [] if given is None else [given]:
                is_frozen = hasattr(own, "dist") and hasattr(own, "logpdf")
                if not is_frozen or (ends and not has_support(own, ends)):
                    span = " from {} to {}".format(*ends) if ends else ""
                    raise ValueError(
                        f"{name} must be a frozen scipy distribution{span}, such as "
                        f"scipy.stats.{example}."
                    )

    @property
    def of_all(self) -> Any:
        """The one distribution of all coefficients; None if some keep the default."""
        return None if isinstance(self.coef, Mapping) else self.coef

    def aligned(self, names: Sequence[str]) -> Prior:
        """The same prior with its labelled parameters in the order of the coefficients' `names`."""
        if self.of_all is None:
            return self

        def align(values: Any) -> Any:
            return by_label("The prior's parameters", values, names)

        options = {key: align(values) for key, values in self.coef.kwds.items()}
        return replace(self, coef=self.coef.dist(*map(align, self.coef.args), **options))

    def stored_state(self) -> dict[str, Any]:
        """See `Storable`."""
        return {name: getattr(self, name) for name in _RANGES}

    def __repr__(self) -> str:
        def shown(given: Any) -> str:
            if isinstance(given, Mapping):
                return "{" + ", ".join(f"{k!r}: {shown(v)}" for k, v in given.items()) + "}"
            return distribution_name(given)

        given = (f"{k}={shown(v)}" for k, v in self.stored_state().items() if v is not None)
        return f"Prior({', '.join(given)})"


def has_support(distribution: Any, ends: Any) -> bool:
    """Whether a distribution reaches exactly from one of the `ends` to the other."""
    return all(np.allclose(a, b) for a, b in zip(distribution.support(), ends, strict=True))
