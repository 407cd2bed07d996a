"""Binary and binomial regression with any link."""

from typing import Any, Self

from glmlinks.data.formula.text import has_random_terms
from glmlinks.data.layout import Layout
from glmlinks.fitting.family import SingleIndex
from glmlinks.links import Link
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.models.mixed.model import MixedModel
from glmlinks.results import Results


class Binomial(SingleIndex):
    """Independent trials whose probability is a link's function of one index."""

    is_binomial = True
    separation_advice = (
        "For finite estimates, use fit_regularized('firth') or fit_regularized('cauchy'), or "
        "drop or merge those terms."
    )

    def __init__(self, link: Link) -> None:
        self.links, self.is_concave = (link,), link.log_concave


class BinomialModel(Model[Results], stored_as="binomial"):
    """Regression for one binary outcome, or for counts of successes.

    Parameters
    ----------
    endog : array_like
        A binary outcome; two columns of successes and failures; or counts or proportions, with
        `trials`. In a formula: ``"y ~ x"`` or ``"cbind(successes, failures) ~ x"``.
    exog : array_like
        The design matrix. No constant is added.
    link : Link or str
        See `glmlinks.links.resolve`.
    trials : array_like or str, optional
        For counts or proportions.
    absorb : array_like, str or list, optional
        The labels of one to three factors that get a fixed effect for each level. In a formula:
        ``"y ~ x | id + year"``, where ``a:b`` crosses two.
    offset : array_like or str, optional
        Added to the index.
    freq_weights : array_like or str, optional
        How often each row is repeated.
    sampling_weights : array_like or str, optional
        Inverse probabilities of selection. Errors are then robust, and there is no AIC.
    strata, psu : array_like or str, optional
        A survey's strata, and its primary sampling units within them. Give the whole sample, and
        select with `subset`.
    fpc : array_like or str, optional
        The population's number of PSUs in the row's stratum, or the share of them that was drawn.
    replicate_weights : list of str or array_like, optional
        In place of those three: the columns of complete weights for each replicate.
    replicate_scale : float, optional
        What multiplies the sum of the replicates' squared deviations from the estimate.
    subset : array_like or str, optional
        The rows to use: truth values, a column of them, or index labels.
    missing : {"drop", "raise"}
        What to do with a row that lacks a value.
    success : optional
        The level to model. By default 1, true, yes, y or "success" in any letter case, or the
        last level of an ordered Categorical.

    See Also
    --------
    logit, probit : Shortcuts.
    BetaBinomialModel : For overdispersed counts.

    References
    ----------
    McCullagh and Nelder (1989), *Generalized Linear Models*, second edition, chapter 4.

    Examples
    --------
    >>> import glmlinks as gl
    >>> rats = gl.datasets.load("lirat")
    >>> model = gl.BinomialModel.from_formula("cbind(R, N - R) ~ hb", rats, link="cloglog")
    >>> results = model.fit()
    """

    title = "Binomial regression"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "logit",
        trials: Any = None,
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
        success: Any = None,
        subset: Any = None,
        **unknown: Any,
    ) -> None:
        dataset = dataset_of(
            locals(), Layout("BinomialModel", keywords=("link",)), "trials", "absorb"
        )
        (link,) = links_of(dataset, link, "logit", may_be_bounded=True)
        family = Binomial(link)
        if dataset.spec.absorbed:
            family.separation_advice = (
                "For finite estimates, drop or merge those terms; fit_regularized needs dummies."
            )
        super().__init__(dataset, family, link=link)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        link: Any = "logit",
        trials: Any = None,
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
        success: Any = None,
        eval_env: Any = None,
        **unknown: Any,
    ) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula, data, subset, eval_env
            As in `Model.from_formula`.
        link, trials, absorb, offset, freq_weights, sampling_weights, missing, success
            As for `BinomialModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))


def logit(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    trials: Any = None,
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
    success: Any = None,
    eval_env: Any = None,
    **unknown: Any,
) -> BinomialModel | MixedModel:
    """A logit model, in place of ``smf.logit``.

    Parameters
    ----------
    formula, data, subset, eval_env
        As in `Model.from_formula`.
    trials, absorb, offset, freq_weights, sampling_weights, missing, success
        As for `BinomialModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    Returns
    -------
    BinomialModel or MixedModel
        The second if the formula has a random term, such as ``(1 | school)``.

    See Also
    --------
    probit, BinomialModel, compare_links

    Examples
    --------
    >>> import glmlinks as gl
    >>> results = gl.logit("participation ~ income + age", gl.datasets.load("swiss_labor")).fit()
    """
    return _with_link("logit", passed_on(locals()))


def probit(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    trials: Any = None,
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
    success: Any = None,
    eval_env: Any = None,
    **unknown: Any,
) -> BinomialModel | MixedModel:
    """A probit model, in place of ``smf.probit``.

    Parameters
    ----------
    formula, data, subset, eval_env
        As in `Model.from_formula`.
    trials, absorb, offset, freq_weights, sampling_weights, missing, success
        As for `BinomialModel`.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.

    Returns
    -------
    BinomialModel or MixedModel
        The second if the formula has a random term, such as ``(1 | school)``.

    See Also
    --------
    logit, BinomialModel, compare_links

    Examples
    --------
    >>> import glmlinks as gl
    >>> results = gl.probit("participation ~ income + age", gl.datasets.load("swiss_labor")).fit()
    """
    return _with_link("probit", passed_on(locals()))


def _with_link(link: str, arguments: dict[str, Any]) -> BinomialModel | MixedModel:
    if "link" in arguments:
        raise ValueError(f"gl.{link} fixes the link. For another, use BinomialModel.from_formula.")
    if has_random_terms(arguments["formula"]):
        if arguments["absorb"] is None:
            del arguments["absorb"]
        return MixedModel.from_formula(link=link, **arguments)
    return BinomialModel.from_formula(link=link, **arguments)
