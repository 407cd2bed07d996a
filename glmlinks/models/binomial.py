"""Binary and binomial regression with any link."""

from __future__ import annotations

from typing import Any

from glmlinks.data.formula.text import caller_namespace
from glmlinks.data.preparation import Layout, prepare
from glmlinks.fitting.family import SingleIndex
from glmlinks.models.base import Model, links_of


class BinomialModel(Model, stored_as="binomial"):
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
    offset : array_like or str, optional
        Added to the index.
    freq_weights : array_like or str, optional
        How often each row is repeated.
    sampling_weights : array_like or str, optional
        Inverse probabilities of selection. Errors are then robust, and there is no AIC.
    subset : array_like or str, optional
    missing : {"drop", "raise"}
    success : optional
        The level to model. By default 1, true, yes, y or "success" in any letter case, or the
        last level of an ordered Categorical.

    Examples
    --------
    >>> import glmlinks as gl
    >>> rats = gl.datasets.load("lirat")
    >>> model = gl.BinomialModel.from_formula("cbind(R, N - R) ~ hb", rats, link="cloglog")
    >>> results = model.fit()
    """

    title = "Binomial regression"
    _has_dispersion = True
    _separation_advice = (
        "For finite estimates, use fit_regularized('firth') or fit_regularized('cauchy'), or "
        "drop or merge those terms."
    )

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "logit",
        trials: Any = None,
        **options: Any,
    ) -> None:
        layout = Layout("BinomialModel", keywords=("link",))
        dataset = prepare(endog, exog, layout, options, trials=trials)
        (link,) = links_of(dataset, link, "logit")
        super().__init__(dataset, SingleIndex(link), link=link)


def logit(formula: str, data: Any, subset: Any = None, **options: Any) -> BinomialModel:
    """`BinomialModel.from_formula` with the logit link, in place of ``smf.logit``."""
    return _shortcut("logit", formula, data, subset, options)


def probit(formula: str, data: Any, subset: Any = None, **options: Any) -> BinomialModel:
    """`BinomialModel.from_formula` with the probit link, in place of ``smf.probit``."""
    return _shortcut("probit", formula, data, subset, options)


def _shortcut(
    link: str, formula: str, data: Any, subset: Any, options: dict[str, Any]
) -> BinomialModel:
    if "link" in options:
        raise ValueError(f"gl.{link} fixes the link. For another, use BinomialModel.from_formula.")
    options["eval_env"] = caller_namespace(options.get("eval_env"), 2)
    return BinomialModel.from_formula(formula, data, subset, link=link, **options)
