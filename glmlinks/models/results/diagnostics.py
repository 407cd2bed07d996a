"""Goodness of fit, residuals, influence, simulation and plots."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmlinks.data import new_data
from glmlinks.data.dataset import Dataset
from glmlinks.data.messages import check_choice, listing, warn
from glmlinks.data.sample import Sample
from glmlinks.effects.predictor import Evaluator
from glmlinks.effects.scenarios import Rows
from glmlinks.effects.variables import Variables
from glmlinks.inference import classification, influence, r_squared
from glmlinks.inference.classification import Roc, Scored
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.summary import NotedSeries
from glmlinks.models.results.core import Fit
from glmlinks.numerics import Array


@dataclass(frozen=True, repr=False)
class Overdispersion(HypothesisTest):
    """Pearson's test of fit, read as a test of overdispersion."""

    @property
    def dispersion(self) -> float:
        """Pearson's statistic over its degrees of freedom; 1 for binomial variation."""
        return self.statistic / self.df


class Diagnostics(Fit):
    """How well a fit describes its data, or held-out data.

    Methods that judge one outcome take ``outcome=`` if the model has several. Their ``data=`` is
    held-out data; for a model built from arrays, a pair ``(endog, exog)``.
    """

    @property
    def fittedvalues(self) -> Any:
        """The fitted probabilities."""
        return self.predict()

    @property
    def resid_response(self) -> Any:
        """The observed share of successes less its probability."""
        return self._residuals(Scored.response_residuals)

    @property
    def resid_pearson(self) -> Any:
        """`resid_response` over its standard deviation."""
        return self._residuals(Scored.pearson_residuals)

    @property
    def resid_dev(self) -> Any:
        """The signed root of each row's deviance."""
        return self._residuals(Scored.deviance_residuals)

    @property
    def resid_deviance(self) -> Any:
        """`resid_dev`, under the name that statsmodels' GLM has for it."""
        return self.resid_dev

    def resid_quantile(self, seed: Any = None) -> Any:
        """Randomised quantile residuals, which are standard normal if the model is right."""
        rng, scalars = np.random.default_rng(seed), self._scalars

        def residuals(scored: Scored) -> Array:
            counts = self.model.family.count_distribution(
                scored.trials, scored.probability, scalars
            )
            won, share = scored.successes, rng.random(len(scored.trials))
            mass = counts.pmf(won)
            below, above = counts.cdf(won - 1) + share * mass, counts.sf(won) + (1 - share) * mass
            normal = np.where(below < above, special.ndtri(below), -special.ndtri(above))
            return np.where(scored.trials > 0, normal, np.nan)

        return self._residuals(residuals)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo-R-squared."""
        return self.pseudo_rsquared("mcfadden")

    def pseudo_rsquared(self, kind: str = "mcfadden") -> Any:
        """A pseudo-R-squared. It is the same for rows, counts and frequency weights.

        Parameters
        ----------
        kind : {"mcfadden", "cox_snell", "nagelkerke", "mckelvey_zavoina", "tjur", "efron"}

        Returns
        -------
        float or Series
            With several outcomes, the last three kinds have a value for each. One that is
            undefined is NaN, with a warning that says why.
        """
        check_choice("kind", kind, r_squared.KINDS)
        if reason := self._why_no_r_squared(kind):
            warn(reason, RuntimeWarning)
        values = self._r_squared(kind)
        return float(values.iloc[0]) if len(values) == 1 else values

    def fit_statistics(self) -> pd.Series:
        """The likelihood, the information criteria, the deviance and the six pseudo-R-squared.

        What is undefined is NaN, and the printed Series says why.
        """
        values = {
            "nobs": self.nobs,
            "df_model": self.df_model,
            "llf": self.llf,
            "llnull": self.llnull,
        }
        values |= {n: np.nan if self._is_weighted else getattr(self, n) for n in ("aic", "bic")}
        values["deviance"] = self.deviance
        for kind in r_squared.KINDS:
            found = self._r_squared(kind)
            values |= {kind + f" ({name})" * (len(found) > 1): v for name, v in found.items()}
        notes = dict.fromkeys(filter(None, map(self._why_no_r_squared, r_squared.KINDS)))
        if np.isnan(values["aic"]):
            notes["There is no true likelihood, and so no AIC or BIC."] = None
        return NotedSeries.of(values, list(notes))

    def pred_table(
        self, threshold: float = 0.5, data: Any = None, *, outcome: str | None = None
    ) -> Array:
        """The confusion matrix: ``[i, j]`` counts those observed as i and predicted as j.

        A success is predicted where its probability exceeds `threshold`. Weights count.
        """
        return self._score_one(outcome, data).confusion(threshold)

    def roc(self, data: Any = None, *, outcome: str | None = None) -> Roc:
        """The ROC curve, with its area `Roc.auc` and the accuracy at every cutoff."""
        return Roc(self._score_one(outcome, data))

    def hosmer_lemeshow(
        self, groups: int = 10, data: Any = None, *, outcome: str | None = None
    ) -> HypothesisTest:
        """Test calibration in `groups` of similar probability. Ties stay in one group.

        Clusters, groups and overdispersion are allowed for by Rao and Scott's design effect.
        """
        self._require_likelihood("Hosmer-Lemeshow test")
        return classification.hosmer_lemeshow(
            self._score_one(outcome, data), groups, data is not None
        )

    def pearson_test(self) -> HypothesisTest:
        """Pearson's chi-square test of fit, for rows of counts."""
        return self._count_test(HypothesisTest, "Pearson", Scored.pearson_residuals)

    def deviance_test(self) -> HypothesisTest:
        """The deviance test of fit, for rows of counts."""
        return self._count_test(HypothesisTest, "Deviance", Scored.deviance_residuals)

    def overdispersion(self) -> Overdispersion:
        """Pearson's estimate of the dispersion, ``.dispersion``, and the test that it is 1."""
        test = self._count_test(Overdispersion, "Overdispersion", Scored.pearson_residuals)
        note = (
            f"Dispersion {test.dispersion:.4f}. If it is well above 1, use fit(scale='X2'), "
            "robust errors or BetaBinomialModel."
        )
        return replace(test, notes=[note, *test.notes])

    def get_influence(self) -> influence.Influence:
        """Leverage, Cook's distance and the change in each parameter, for each unit."""
        leverage, changes, lengths = influence.one_step_changes(self._likelihood, self._estimate)
        changes = changes @ self.model._jacobian(self._estimate.theta).T
        changes[:, ~self._is_regular] = np.nan
        return influence.Influence(
            leverage,
            influence.cooks_distance(
                lengths / self.scale, self._estimate.free.shape[1], self.df_resid
            ),
            changes,
            changes / np.asarray(self.bse),
            self._dataset.unit_index,
            self.model.param_names,
        )

    def simulate(self, seed: Any = None) -> Any:
        """Draw new outcomes from the fitted model, at the predictors of the fit.

        Parameters
        ----------
        seed : int or numpy Generator, optional

        Returns
        -------
        Series, DataFrame or ndarray
            1 for a success and 0 for a failure, or counts of successes. A row with a frequency
            weight appears that many times. What would not be observed is NaN.
        """
        sample, index = self._dataset.sample, self._dataset.index
        if sample.frequency is not None:
            rows = np.repeat(np.arange(sample.size), sample.frequency.astype(int))
            sample, index = replace(sample.take(rows), frequency=None), index[rows]
        with np.errstate(all="ignore"):
            drawn = self.model._simulate(self._estimate, sample, np.random.default_rng(seed))
        return self._by_outcome(
            {n: v if np.isnan(v).any() else v.astype(int) for n, v in drawn.items()}, index
        )

    def plot_effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        at: str = "mean",
        which: Any = "mean",
        given: Any = None,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> Any:
        """Plot the predicted probability against each variable, with its confidence band.

        Categories are drawn as points, even if their levels are numbers.

        Parameters
        ----------
        variables : str or list of str, optional
            By default all, a panel each.
        at : {"mean", "median", "overall"}
            Where the other variables are held, as in `get_margeff`.
        which, given
            As in `predict`.
        alpha : float
        ax : matplotlib Axes or a list of them, optional

        Returns
        -------
        matplotlib Figure
        """
        from glmlinks.inference import plots

        known = Variables(self.model.spec, self._dataset.sample)
        chosen = known.along(known.select(variables))
        if not chosen:
            raise ValueError("The model has no variable to plot.")
        axes = plots.panels(len(chosen), ax, sharey=True)
        for axis, variable in zip(axes, chosen, strict=True):
            # Likelihood-ratio limits take a search at each point.
            grid = known.grid(variable, 50 if self._region is None else 15)
            table = self.get_prediction(None, which, given, atexog={variable.name: grid}, at=at)
            frame = table.summary_frame(alpha)
            along = frame.columns[frame.columns.get_loc("estimate") - 1]
            keys = ["outcome"] if "outcome" in frame else []
            levels = (variable.labels or grid) if variable.levels or variable.is_dummy else None
            plots.curves(axis, frame, along, keys, axis is axes[0], levels)
            if ax is not None or axis.get_subplotspec().is_first_col():
                axis.set_ylabel(table.title)
        return axes[0].figure

    def plot_calibration(
        self, groups: int = 10, data: Any = None, *, outcome: str | None = None, ax: Any = None
    ) -> Any:
        """Plot observed shares against predicted ones in `groups`, and return the figure."""
        from glmlinks.inference import plots

        return plots.calibration(self._score_one(outcome, data), groups, ax)

    def plot_binned_residuals(
        self,
        groups: int | None = None,
        data: Any = None,
        *,
        outcome: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Plot mean residuals in groups of similar probability, and return the figure."""
        from glmlinks.inference import plots

        return plots.binned_residuals(self._score_one(outcome, data), groups, ax)

    def plot_diagnostics(self, data: Any = None, *, outcome: str | None = None) -> Any:
        """Plot the ROC curve, accuracy, calibration and binned residuals; return the figure.

        With several outcomes, each gets a row unless `outcome` chooses one.
        """
        from glmlinks.inference import plots

        outcomes = self._score_all(data) if outcome is None else [self._score_one(outcome, data)]
        axes = plots.panels(4 * len(outcomes), columns=4)
        for scored, row in zip(outcomes, np.reshape(axes, (-1, 4)), strict=True):
            curve = Roc(scored)
            plots.roc(curve, row[0])
            plots.accuracy(curve, row[1])
            plots.calibration(scored, 10, row[2])
            plots.binned_residuals(scored, None, row[3])
            for axis in row if len(outcomes) > 1 else ():
                axis.set_title(f"{axis.get_title()}: {plots.text(scored.name)}")
        return axes[0].figure

    @property
    def _scalars(self) -> Array:
        return self._estimate.theta[self.model.coordinates.coefficients :]

    def _score_all(self, data: Any = None) -> list[Scored]:
        if data is None:
            return self._own_scores
        return self._scores(new_data.read(self.model.spec, data, purpose="score"))

    @functools.cached_property
    def _own_scores(self) -> list[Scored]:
        return self._scores(self._dataset)

    def _scores(self, dataset: Dataset) -> list[Scored]:
        sample, scores = dataset.sample, self.model._score(self._estimate, dataset.sample)
        is_clustered = self.cov_type == "cluster"
        if is_clustered or "groups" in self.model.spec.option_columns:
            label = "cluster" if is_clustered else "groups"
            column = (
                self._settings.clusters if is_clustered else self.model.spec.option_columns[label]
            )
            if (
                label not in sample.labels
                and column
                and dataset.table is not None
                and column in dataset.table
            ):
                sample = dataset.labelled(**{label: column})
            units = (
                sample.labels[label].codes if label in sample.labels else np.full(sample.size, -1)
            )
            return [replace(scored, units=units) for scored in scores]
        if sample.has_counts and (
            self._settings.scale or self._settings.is_sandwich or self.model.k_extra
        ):
            return [replace(s, units=np.arange(sample.size), units_are_rows=True) for s in scores]
        return scores

    def _score_one(self, outcome: str | None, data: Any) -> Scored:
        scores = {scored.name: scored for scored in self._score_all(data)}
        if outcome is None and len(scores) > 1:
            raise ValueError(
                f"The model has several outcomes. Pass outcome= one of {listing(scores)}."
            )
        check_choice("outcome", outcome, [*scores, None])
        return scores[outcome or next(iter(scores))]

    def _residuals(self, function: Callable[[Scored], Array]) -> Any:
        return self._by_outcome(
            {s.name: function(s) for s in self._own_scores}, self._dataset.index
        )

    def _by_outcome(self, columns: dict[str, Array], index: pd.Index) -> Any:
        frame = pd.DataFrame(columns, index)
        result = frame.iloc[:, 0] if len(columns) == 1 else frame
        return result if self.model.spec.is_labelled else result.to_numpy()

    def _count_test(self, kind: Any, name: str, residuals: Callable[[Scored], Array]) -> Any:
        self._require_likelihood(f"{name.lower()} test")
        if len(self.model.spec.outcomes) > 1 or "groups" in self.model.spec.option_columns:
            raise ValueError("This test needs independent rows of counts. Use hosmer_lemeshow().")
        (scored,) = self._own_scores
        if scored.trials.max() < 2:
            raise ValueError(
                "Each row is one trial, and a binary outcome's variance is fixed by its mean: "
                "dispersion is not identified, and Pearson and deviance tests mean nothing. Group "
                "the rows as cbind(successes, failures), or use hosmer_lemeshow()."
            )
        expected = scored.trials * np.minimum(scored.probability, scored.complement)
        df = np.sum((expected > 0) * scored.frequency) - self._estimate.free.shape[1]
        if df < 1:
            raise ValueError(
                "The model has a parameter for every row, so its fit cannot be tested."
            )
        statistic = np.sum(scored.frequency * residuals(scored) ** 2)
        if (sparse := np.mean(expected < 5)) <= 0.2:
            return kind.of(f"{name} test", statistic, df)
        note = (
            f"An expected count is under 5 in {sparse:.0%} of rows, so the p-value is that of a "
            "scaled chi-square with the statistic's own mean and variance."
        )
        counts = functools.partial(self.model.family.count_distribution, scalars=self._scalars)
        ratios = scored.moment_ratios(residuals, counts)
        return kind.of(f"{name} test", statistic, df, notes=[note], moment_ratios=ratios)

    def _why_no_r_squared(self, kind: str) -> str:
        if self.model._no_likelihood and kind not in ("tjur", "efron"):
            return (
                f"{self.model._no_likelihood} Of the pseudo-R-squared, it has Tjur's and Efron's."
            )
        if kind != "mckelvey_zavoina":
            return ""
        if heavy := [link.name for link in self.model.family.links if link.variance == np.inf]:
            return (
                f"McKelvey and Zavoina's R-squared is undefined: {heavy[0]} has no finite variance."
            )
        if self._estimate.separation:
            return "McKelvey and Zavoina's R-squared is undefined where the index is infinite."
        return ""

    def _r_squared(self, kind: str) -> pd.Series:
        if self._why_no_r_squared(kind):
            return pd.Series([np.nan])
        if kind in r_squared.OF_LIKELIHOOD:
            arguments = (self._loglike, self._null_loglike, self._totals["weight"])
            return pd.Series([r_squared.OF_LIKELIHOOD[kind](*arguments)])
        if kind in r_squared.OF_SCORES:
            return pd.Series({s.name: r_squared.OF_SCORES[kind](s) for s in self._own_scores})
        predictor, params = (
            self.model._predictor(self._estimate, "linear", None),
            self._uncertainty.params,
        )

        def moments(block: Sample) -> Array:
            indices = Evaluator(predictor, params).indices(Rows(block, {}), 0)
            return r_squared.latent_moments(predictor.family, indices, block)

        values = r_squared.mckelvey_zavoina(self._dataset.sample.sum(moments))
        return pd.Series(values, self.model.spec.outcome_names)
