"""Multilevel regression, by lme4's formulas."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from glmlinks.data.dataset import Dataset
from glmlinks.data.layout import Layout
from glmlinks.data.messages import check_choice
from glmlinks.data.random_terms import RandomEffects
from glmlinks.data.sample import require_one_weight_per_group
from glmlinks.effects.predictor import Predictor
from glmlinks.fitting.fit import Fit, Run
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.inference.fitted import Inference
from glmlinks.inference.uncertainty import critical_value
from glmlinks.links import Link
from glmlinks.models.base import Model, dataset_of, links_of, passed_on
from glmlinks.models.mixed import stages
from glmlinks.models.mixed.crossed import Crossed
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.posterior import Predicted, predicted_effects, root_matrices
from glmlinks.models.mixed.predictions import MixedPredictor
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas
from glmlinks.results import Results
lazy from glmlinks.inference import plots

#: So few crossed effects get a quadrature too, while 7 to their power times the rows is this small.
_MOST_EXACT_EFFECTS, _MOST_EXACT_WORK = 5, 5 * 10**5


class NestedFamily(Mixed):
    """`Mixed`, with how it is fitted, sampled and predicted from."""

    def fit_in_stages(self, problem: Problem, run: Run, controls: Controls) -> Fit:
        """See `Staged`."""
        return stages.fit_in_stages(problem, run, controls)

    def tuning_for_posterior(self, problem: Problem, thetas: Array | None) -> dict[str, Any]:
        """See `Approximated`."""
        return self.changed(points=stages.points_for_posterior(problem, thetas)).tuning

    def predictor(self, plain: Predictor, fit: Fit, which: Any, given: Any) -> Predictor:
        """See `HasPredictor`."""
        return MixedPredictor.of(plain, fit, which)


class CrossedFamily(NestedFamily, Crossed):
    """The same for crossed effects."""


class MixedInference(Inference):
    """Adds the intraclass correlations to a summary."""

    @property
    def icc(self) -> pd.Series:
        """See `MixedResults.icc`."""
        family = self.fit.problem.family
        assert isinstance(family, Mixed)
        terms, order = family.random.terms, family.random.order
        roots = root_matrices(self.fit)
        variances = np.array([np.sum(terms[k].moments * (roots[k] @ roots[k].T)) for k in order])
        shared = np.cumsum(variances) if family.random.is_nested else variances
        total = variances.sum() + family.error_variance
        return pd.Series(shared / total, [terms[k].name for k in order], name="icc")

    def fit_facts(self) -> list[tuple[str, str]]:
        """See `Inference.fit_facts`."""
        shares = [] if self.fit.parameters.blocks[0].derived else self.icc.dropna().items()
        return super().fit_facts() + [(f"ICC of {name}", f"{share:.4f}") for name, share in shares]


class QuadratureResults(Results):
    """Results whose likelihood is an integral over random effects."""

    @property
    def integration_error(self) -> float:
        """An estimate of the error in `llf`."""
        assert self.fit.approximation is not None
        return self.fit.approximation.error

    @functools.cached_property
    @serial_blas
    def _predicted(self) -> list[Predicted]:
        return predicted_effects(self.fit)

    def _caterpillar(
        self, means: pd.DataFrame, spreads: pd.DataFrame, alpha: float, ax: Any
    ) -> Any:
        return plots.caterpillar(means, critical_value(alpha) * spreads, ax)


class MixedResults(QuadratureResults, stored_as="mixed results"):
    """Results with the predicted random effects and the intraclass correlations."""

    inference_class = MixedInference
    inference: MixedInference

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the means of its levels' effects, given the data and the estimates."""
        return self._by_grouping([own.means for own in self._predicted])

    @property
    def random_effects_sd(self) -> dict[str, pd.DataFrame]:
        """The standard deviations that go with `random_effects`."""
        return self._by_grouping([own.deviations for own in self._predicted])

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """For each grouping, the covariance of its effects."""
        terms = zip(self.model.spec.random.terms, root_matrices(self.fit), strict=True)
        return {
            term.name: pd.DataFrame(root @ root.T, term.names, term.names) for term, root in terms
        }

    @property
    def icc(self) -> pd.Series:
        """For each grouping, the latent correlation of two rows that share a level of it.

        Rows that share a nested level share those around it too. Random slopes count with their
        mean variance over the rows. It is NaN if the link has no finite variance.
        """
        return self.inference.icc

    def plot_random_effects(
        self, grouping: str | None = None, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Plot a grouping's predicted effects in order, with their intervals: a caterpillar plot.

        Parameters
        ----------
        grouping : str, optional
            By default, the first.
        alpha : float
        ax : matplotlib Axes, optional
            One for each effect.

        Returns
        -------
        matplotlib.figure.Figure
        """
        means, spreads = self.random_effects, self.random_effects_sd
        check_choice("grouping", grouping := grouping or next(iter(means)), means)
        return self._caterpillar(means[grouping], spreads[grouping], alpha, ax)

    def _by_grouping(self, values: Sequence[Array]) -> dict[str, pd.DataFrame]:
        terms = zip(self.model.spec.random.terms, values, strict=True)
        return {t.name: pd.DataFrame(own[:-1], t.grouping.index, t.names) for t, own in terms}


class MixedModel(Model[MixedResults], stored_as="mixed"):
    """Regression with normal random intercepts and slopes, nested or crossed, under any link.

    Build it with `from_formula`, or with `glmlinks.logit` or `glmlinks.probit`.

    Parameters
    ----------
    endog, exog
        What `from_formula` passes on. For arrays, use `RandomInterceptModel`.
    link, trials, offset, freq_weights, sampling_weights, subset, missing, success
        As for `BinomialModel`. A frequency repeats a row within its groups. Sampling weights must
        be constant within the outermost groups.
    strata, psu, fpc, replicate_weights, replicate_scale
        A survey's design, as for `BinomialModel`.
    points : tuple of int, optional
        The quadrature of `loglike` and its derivatives, for each level from the outermost. A fit
        chooses its own.

    See Also
    --------
    RandomInterceptModel : For arrays, and for several outcomes.

    References
    ----------
    Rabe-Hesketh, Skrondal and Pickles (2005), Maximum likelihood estimation of limited and discrete
    dependent variable models with nested random effects, *Journal of Econometrics* 128.

    Examples
    --------
    >>> import glmlinks as gl
    >>> women = gl.datasets.load("contraception")
    >>> results = gl.MixedModel.from_formula("use ~ urban + (urban | district)", women).fit()
    >>> results.random_effects["district"].shape
    (60, 2)
    """

    title = "Multilevel regression"
    results_class = MixedResults
    family: Mixed

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        link: Any = "logit",
        trials: Any = None,
        points: Sequence[int] | None = None,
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
        layout = Layout("MixedModel", keywords=("link", "points"), has_random_terms=True)
        dataset = dataset_of(locals(), layout, "trials")
        if (random := dataset.spec.random) is None:
            raise ValueError(
                "MixedModel needs a formula with a random term, as in 'y ~ x + (1 | school)'. For "
                "arrays, use RandomInterceptModel."
            )
        if dataset is not endog:
            if dataset.spec.is_weighted and not random.is_nested:
                raise ValueError(f"{Crossed.no_sandwich} Leave out the weights and the design.")
            require_one_weight_per_group(dataset.sample)
        (link,) = links_of(dataset, link, "logit")
        family = _family(link, random, dataset, points)
        super().__init__(dataset, family, link=link, points=family.points)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        link: Any = "logit",
        trials: Any = None,
        points: Sequence[int] | None = None,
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
        formula : str
            With terms such as ``(1 | a)``, ``(x | a)``, ``(0 + x | a)``, ``(x || a)``,
            ``(1 | a:b)`` and ``(1 | a/b)``.
        data, subset, eval_env
            As in `Model.from_formula`.
        link, trials, points, offset, freq_weights, sampling_weights, missing, success
            As for `MixedModel`.
        strata, psu, fpc, replicate_weights, replicate_scale
            A survey's design, as for `BinomialModel`.
        """
        return super().from_formula(**passed_on(locals()))


def _family(link: Link, random: RandomEffects, dataset: Dataset, points: Any) -> Mixed:
    tiers, kind = len(random.terms), NestedFamily
    if not random.is_nested:
        effects = sum(random.terms[k].size for k in random.order[:-1])
        is_exact = points is None and effects <= _MOST_EXACT_EFFECTS
        is_exact = is_exact and 7**effects * dataset.sample.size <= _MOST_EXACT_WORK
        tiers, kind = min(np.size(points), 2) + is_exact, CrossedFamily
    if points is None:
        family = kind((link,), random, (3,) * tiers)
        return family.changed(points=stages.default_points(family))
    if np.shape(points) != (tiers,) or not all(count in range(2, 301) for count in points):
        raise ValueError(f"points must be {tiers} whole number(s) from 2 to 300, not {points!r}.")
    return kind((link,), random, tuple(points))
