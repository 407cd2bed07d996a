"""Regression for shares, by Papke and Wooldridge's quasi-likelihood."""

from typing import Any, Self

from glmlinks.data.layout import Layout
from glmlinks.data.specification import Specification
from glmlinks.fitting.family import SingleIndex
from glmlinks.links import Link
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.numerics import Array
from glmlinks.results import Results


class Fractional(SingleIndex):
    """The mean of a share is a link's function of one index. Its variance is left open."""

    is_quasi = True
    no_likelihood = "A fractional model states only the mean of a share, and so has no likelihood."
    separation_advice = "For finite estimates, drop or merge those terms."
    odds_ratio_meaning = (
        "Each ratio is of the odds of the mean share, with the other terms constant."
    )

    def __init__(self, link: Link) -> None:
        self.links, self.is_concave = (link,), link.log_concave

    def count_distribution(self, trials: Array, probability: Array, scalars: Array) -> Any:
        """Refuse, since there is none."""
        raise ValueError(f"{self.no_likelihood} So it cannot simulate.")

    def outcome_facts(self, spec: Specification, name: str | None = None) -> list[tuple[str, str]]:
        """See `Family.outcome_facts`."""
        return [("Share", name or spec.outcomes[0].name)]


class FractionalModel(Model[Results], stored_as="fractional"):
    """Regression for a share in [0, 1], which may be exactly 0 or 1. Errors are HC0 by default.

    Parameters
    ----------
    endog : array_like
        The shares.
    exog, link, absorb, offset, freq_weights, sampling_weights, subset, missing
        As for `BinomialModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    See Also
    --------
    BinomialModel : For shares of a known number of independent trials.

    References
    ----------
    Papke and Wooldridge (1996), Econometric methods for fractional response variables, *Journal of
    Applied Econometrics* 11.

    Examples
    --------
    >>> import glmlinks as gl
    >>> plans = gl.datasets.load("pension_plans")
    >>> results = gl.FractionalModel.from_formula("I(prate / 100) ~ mrate + age", plans).fit()
    """

    title = "Fractional regression"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "logit",
        absorb: Any = None,
        offset: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        strata: Any = None,
        psu: Any = None,
        fpc: Any = None,
        replicate_weights: Any = None,
        replicate_scale: float | None = None,
        missing: str = "drop",
        subset: Any = None,
        **unknown: Any,
    ) -> None:
        layout = Layout(
            "FractionalModel", keywords=("link",), takes_counts=False, takes_shares=True
        )
        dataset = dataset_of({**locals(), "success": None}, layout, "absorb")
        (link,) = links_of(dataset, link, "logit", may_be_bounded=True)
        super().__init__(dataset, Fractional(link), link=link)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        link: Any = "logit",
        absorb: Any = None,
        offset: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        strata: Any = None,
        psu: Any = None,
        fpc: Any = None,
        replicate_weights: Any = None,
        replicate_scale: float | None = None,
        missing: str = "drop",
        eval_env: Any = None,
        **unknown: Any,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula, data, subset, eval_env
            As in `Model.from_formula`.
        link, absorb, offset, freq_weights, sampling_weights, missing
            As for `BinomialModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))
