"""Does the link matter? The same model under several links, side by side."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from glmlinks.comparison import splits as splitting
from glmlinks.comparison.criteria import compare
from glmlinks.data.messages import check_choice, check_fraction, listing
from glmlinks.data.sample import Sample
from glmlinks.effects.fitted_values import scorer
from glmlinks.fitting.estimators import unpenalised
from glmlinks.fitting.fit import Estimator
from glmlinks.fitting.separation import SeparationWarning
from glmlinks.fitting.standardized import Standardized
from glmlinks.inference.covariance import Covariance
from glmlinks.inference.limits import without_limits
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.inference.tables import data_notes
from glmlinks.links import resolve
from glmlinks.models.base import Model, model_of
from glmlinks.models.bivariate import BivariateModel
from glmlinks.numerics import Array
from glmlinks.results import Results
lazy from glmlinks.inference import plots

#: The verdict's rule: this much AIC, or this many standard errors in an effect or a test error.
_AIC_GAP, _EFFECT_GAP, _ERROR_GAP = 10, 1, 2


def compare_links(
    model: Model,
    links: Sequence[Any] | None = None,
    splits: int = 0,
    test_size: float = 1 / 3,
    seed: Any = None,
    *,
    reference: str | None = None,
    progress: bool = True,
) -> LinkComparison:
    """Fit a model under several links, and say whether the choice matters.

    Parameters
    ----------
    model : Model
        Any likelihood model that takes a link; or its results, whose covariance type and penalty
        every link then gets.
    links : list, optional
        By default logit, probit, cloglog and cauchit; for a bivariate model, probit and t8.
    splits : int
        How many random train and test splits to run. Groups and clusters stay whole, and counts
        are split as individuals. Where a training set is separated or lacks a level, every link
        gets the same very weak ridge penalty.
    test_size : float
        The share that each split holds out.
    seed : int, optional
    reference : str, optional
        The link that ratios and differences refer to: by default the logit, or else the first.
    progress : bool
        Whether a long run shows a progress bar.

    Returns
    -------
    LinkComparison

    Examples
    --------
    >>> import glmlinks as gl
    >>> pima = gl.datasets.load("pima")
    >>> comparison = gl.compare_links(gl.logit("type ~ .", pima), splits=100, seed=1)
    """
    given, model = model, require_link(model)
    if links is None:
        is_bivariate = isinstance(model, BivariateModel)
        links = ["probit", "t8"] if is_bivariate else ["logit", "probit", "cloglog", "cauchit"]
    links = [links] if isinstance(links, str) else list(links)
    if any(isinstance(link, Mapping) for link in links):
        raise ValueError("Here all outcomes share each link. For mixed links, use gl.compare.")
    names = [
        link.strip().lower() if isinstance(link, str) else resolve(link).name for link in links
    ]
    if len(set(map(resolve, links))) < max(len(links), 2):
        raise ValueError(f"Give at least two links, each once, not {listing(names)}.")
    reference = reference or ("logit" if "logit" in names else names[0])
    check_choice("reference", reference, names)
    check_fraction("test_size", test_size)
    if splits not in range(10**7) or splits == 1:
        raise ValueError(f"splits must be 0, or a whole number of at least 2, not {splits!r}.")

    if splits:
        model.dataset.require_in_memory("Splitting")
        model.dataset.require_no_absorbed(
            "Splitting", "a held-out level has no effect to predict by"
        )
    models = {name: model.clone(link=link) for name, link in zip(names, links, strict=True)}
    covariance = Covariance()
    estimator = unpenalised(model.problem, None)
    if isinstance(given, Results):
        covariance, estimator = given.inference.covariance, given.fit.estimator
    population = splitting.Population.of(model, test_size, covariance) if splits else None
    fits = _fit_all(models, covariance, estimator)
    if population is None:
        return LinkComparison(fits, reference)
    measures = splitting.run(
        [fit.fit for fit in fits.values()], population, int(splits), seed, progress
    )
    return LinkComparison(fits, reference, measures, population.held_out / population.counts.sum())


def require_link(given: Any) -> Model:
    """The model, if its link can change and its likelihoods can be compared."""
    model = model_of(given)
    if "link" not in model.options:
        raise ValueError(
            f"{type(model).__name__} has no choice of link. BinomialModel, BivariateModel and "
            "RandomInterceptModel (also for many outcomes) do."
        )
    if model.spec.is_weighted:
        raise ValueError(
            "With sampling weights or a survey design there is no true likelihood to compare by."
        )
    return model


def _fit_all(
    models: Mapping[str, Model], covariance: Covariance, estimator: Estimator
) -> dict[str, Results]:
    """Fit models of the same data, with one warning if those are separated."""
    fits = {}
    with warnings.catch_warnings():
        for name, model in models.items():
            fits[name] = model.results_class.of(model, estimator.fit(model.problem), covariance)
            warnings.simplefilter("ignore", SeparationWarning)
    return fits


def _differences(scorers: Sequence[Any], block: Sample) -> tuple[float, Array, Array]:
    """The individuals; and for each pair of fits, those classified apart and the largest gap."""
    scores = [score(block) for score in scorers]
    weights = np.concatenate([own.trials * own.frequency for own in scores[0]])
    chances = [np.concatenate([own.probability for own in each]) for each in scores]
    classes = [chance > splitting.CUTOFF for chance in chances]
    different = [[weights @ (a != b) for b in classes] for a in classes]
    gaps = [[np.abs(a - b).max(where=weights > 0, initial=0) for b in chances] for a in chances]
    return weights.sum(), np.array(different), np.array(gaps)


class LinkComparison(Summarized):
    """One model under several links. Frames have a row or a column for each link.

    Attributes
    ----------
    results : dict of Results
    reference : str
    table : DataFrame
        As from `compare`.
    coef_ratios : DataFrame
        Each coefficient over the reference link's. An intercept first loses its link's shift.
    structure : DataFrame
        ``theory``, the ratio to expect near a probability of 0.5; ``shift``, that of the
        intercept; and the ``slope`` and ``r_squared`` of the line through the origin from the
        reference's standardised slopes to the link's.
    disagreement, max_gap : DataFrame
        For each pair of links: the share of individuals that they classify differently at a
        probability of 0.5, and the largest difference in a fitted probability.
    effects, effect_errors : DataFrame
        Average marginal effects and their standard errors.
    test_error, log_loss, split_aic, split_bic : DataFrame or None
        A row for each split. The log loss is per individual; the criteria are the training set's.
        A split in which some fit did not converge is NaN.
    penalized_splits : int
        The splits that needed the weak penalty.
    """

    def __init__(
        self,
        results: Mapping[str, Results],
        reference: str,
        measures: Array | None = None,
        test_share: float = 0.0,
    ) -> None:
        self.results, self.reference = dict(results), reference
        self.table = compare(self.results)
        self.coef_ratios, self.structure = self._structure()
        self.disagreement, self.max_gap = self._concordance()
        self.effects, self.effect_errors = self._effects()
        self._measures, self._test_share = dict[str, pd.DataFrame](), test_share
        if measures is not None:
            index = pd.RangeIndex(len(measures), name="split")
            for name, values in zip(splitting.MEASURES, measures.transpose(2, 0, 1), strict=True):
                self._measures[name] = pd.DataFrame(values, index, list(self.results))
        self.test_error, self.log_loss, self.split_aic, self.split_bic, penalized, _ = map(
            self._measures.get, splitting.MEASURES
        )
        self.penalized_splits = 0 if penalized is None else int(penalized.any(axis=1).sum())

    @property
    def best(self) -> str:
        """The link with the lowest AIC."""
        return self.table["aic"].idxmin()

    def split_summary(self, measure: str = "test_error") -> pd.DataFrame:
        """The distribution over the splits of "test_error", "log_loss", "aic" or "bic".

        The kurtosis is 3 for a normal distribution, and ``cv`` is in percent.
        """
        values = self._measure(measure)
        spread = values.std()
        with np.errstate(all="ignore"):
            standard = (values - values.mean()) / values.std(ddof=0)
            rows = {
                "median": values.median(),
                "mean": values.mean(),
                "sd": spread,
                "skewness": (standard**3).mean(),
                "kurtosis": (standard**4).mean(),
                "cv": 100 * spread / values.mean(),
                "IQR": values.quantile(0.75) - values.quantile(0.25),
                "min": values.min(),
                "max": values.max(),
            }
        return pd.DataFrame(rows).T

    def paired_differences(self, measure: str = "test_error") -> pd.DataFrame:
        """Each link's mean difference from the reference over the splits.

        The error is Nadeau and Bengio's (2003), which allows for the overlap between splits.
        """
        values = self._measure(measure).dropna()
        gaps = values.drop(columns=self.reference).sub(values[self.reference], axis=0)
        with np.errstate(all="ignore"):
            error = gaps.std() * np.sqrt(
                1 / max(len(gaps), 1) + self._test_share / (1 - self._test_share)
            )
            statistic = (gaps.mean() / error).where(gaps.any(), 0.0)
        p_value = 2 * stats.t.sf(statistic.abs(), len(gaps) - 1)
        return pd.DataFrame(
            {
                "difference": gaps.mean(),
                "std_error": error,
                "statistic": statistic,
                "p_value": p_value,
            }
        )

    @property
    def matters(self) -> bool:
        """Whether the link matters, by the rule that `verdict` states."""
        return any(found for found, _ in self._findings())

    @property
    def verdict(self) -> str:
        """The answer in plain words, with its grounds and its rule."""
        opening = (
            "The link matters here." if self.matters else "The link makes little difference here."
        )
        rule = (
            f"Rule: it matters if some link's AIC is over {_AIC_GAP} above the best, or some "
            f"average effect differs from the best link's by over {_EFFECT_GAP} standard error"
        )
        if self._measures:
            rule += f", or some test error differs from {self.reference}'s by over {_ERROR_GAP}"
        return " ".join([opening, *(text for _, text in self._findings()), rule + "."])

    def summary(self) -> Summary:
        """All comparisons, ending with the verdict."""
        table = self.table.drop(columns=["converged", "n_params"])
        fit = [
            [name, *(f"{x:.2f}" for x in row[:-1]), f"{row[-1]:.3f}"]
            for name, row in zip(table.index, table.to_numpy(), strict=True)
        ]
        header = ["Fit", "log-lik.", "AIC", "BIC", "AIC - best", "BIC - best", "Akaike weight"]
        structure = self.structure.set_axis(
            ["ratio in theory", "intercept's shift", "slope", "R-squared"], axis=1
        )
        effects = self.effects.assign(**{"std err": self.effect_errors[self.best]})
        sections = [
            Section(header, fit, "lrrrrrr"),
            Section.of_frame(self.coef_ratios, f"Coefficient / {self.reference}'s"),
            Section.of_frame(structure.T, "Standardised slopes"),
            Section.of_frame(self.disagreement, "Classified differently"),
            Section.of_frame(self.max_gap, "Largest gap in probability"),
            *([Section.of_frame(effects, "Average effect")] if len(effects) else []),
        ]
        model = self.results[self.reference].model
        notes = [
            f"{name}: {fit.model.family.facts()[0][1]} margins with the {fit.model.copula} copula."
            for name, fit in self.results.items()
            if isinstance(fit.model, BivariateModel)
        ]
        if failed := self.table.index[~self.table["converged"]].tolist():
            notes.append(
                f"Not converged, and so not to be trusted: {listing(failed, quote=False)}."
            )
        if self._measures:
            count = len(self._measures["test_error"])
            means = pd.DataFrame(
                {label: self._measures[m].mean() for m, label in _SPLIT_MEANS.items()}
            ).T
            gaps = self.paired_differences().set_axis(
                ["difference", "std err", "t", "P>|t|"], axis=1
            )
            sections += [
                Section.of_frame(self.split_summary(), f"Test error, {count:,} splits"),
                Section.of_frame(means, "Mean over the splits"),
                Section.of_frame(gaps, f"Test error - {self.reference}'s"),
            ]
            notes.append(
                f"{self.penalized_splits:,} of {count:,} training sets were separated or lacked a "
                "level; there every link had the same weak penalty."
            )
            if unfinished := int(self._measures["failed"].any(axis=1).sum()):
                notes.append(
                    f"{unfinished:,} split(s) are left out for every link, since some training "
                    "fit did not converge."
                )
        return Summary(
            f"Comparison of links: {model.title.lower()}",
            sections,
            [*notes, *data_notes(model.dataset), self.verdict],
        )

    def plot(self) -> Any:
        """Draw the links on a common scale and, after splits, box plots; return the figure."""
        axes = plots.panels(4 if self._measures else 2, size=(4.2, 3.3))
        self.plot_links(axes[0])
        self.plot_links(axes[1], difference=True)
        for ax, measure in zip(axes[2:], ("test_error", "log_loss"), strict=False):
            self.plot_splits(measure, ax)
        return axes[0].figure

    def plot_links(self, ax: Any = None, difference: bool = False) -> Any:
        """Draw the links, matched to the reference at 0.5; or their `difference` from it."""
        (ax,) = plots.panels(1, ax)
        base = self.results[self.reference].model.family.links[0]
        index = base(0.5) + np.linspace(-5, 5, 301) * base.width
        for i, (name, fit) in enumerate(self.results.items()):
            ratio, shift = self.structure.loc[name, ["theory", "shift"]]
            curve = fit.model.family.links[0].inverse(shift + ratio * index)
            ax.plot(
                index,
                curve - difference * base.inverse(index),
                label=plots.text(name),
                **plots.style(i),
            )
        ax.set(
            xlabel=f"Index on the {self.reference} scale",
            ylabel="Probability" + (f" - {self.reference}'s" if difference else ""),
        )
        if not difference:
            ax.legend(frameon=False, fontsize="small")
        return ax.figure

    def plot_splits(self, measure: str = "test_error", ax: Any = None) -> Any:
        """Draw box plots of a measure over the splits, and return the figure."""
        values = self._measure(measure)
        (ax,) = plots.panels(1, ax)
        ax.boxplot(
            [column[np.isfinite(column)] for _, column in values.items()],
            medianprops={"color": plots.COLOURS[0]},
            flierprops={"markersize": 3, "markeredgecolor": "0.5"},
        )
        ax.set_xticks(np.arange(values.shape[1]) + 1, list(map(plots.text, values)))
        ax.set_ylabel(
            _SPLIT_MEANS.get(measure, "test error")
            .capitalize()
            .replace("aic", "AIC")
            .replace("bic", "BIC")
        )
        return ax.figure

    def _measure(self, measure: str) -> pd.DataFrame:
        check_choice("measure", measure, splitting.MEASURES[:4])
        if not self._measures:
            raise ValueError("No splits were run. Call compare_links with splits=, such as 100.")
        return self._measures[measure]

    @np.errstate(all="ignore")
    def _structure(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        base = self.results[self.reference]
        model, count = base.model, base.fit.parameters.coefficients
        units, base_link = Standardized.of(model.problem), model.family.links[0]
        constant = np.concatenate([equation.design.constant for equation in model.spec.equations])
        theirs = np.asarray(base.params)[:count]
        is_slope = ~units.is_intercept & ~units.is_scale & np.isfinite(theirs)
        ratios, structure = {}, {}
        for name, fit in self.results.items():
            link, ours = fit.model.family.links[0], np.asarray(fit.params)[:count]
            theory = float(base_link.inverse_deriv(base_link(0.5)) / link.inverse_deriv(link(0.5)))
            shift = float(link(0.5) - theory * base_link(0.5))
            ratios[name] = (ours - shift * constant) / theirs
            x, y = (
                ((p - s * constant) * units.deviations)[is_slope]
                for p, s in ((theirs, 0), (ours, shift))
            )
            structure[name] = [theory, shift, x @ y / (x @ x), (x @ y) ** 2 / (x @ x * (y @ y))]
        columns = ["theory", "shift", "slope", "r_squared"]
        return pd.DataFrame(ratios, model.param_names[:count]), pd.DataFrame(structure, columns).T

    def _concordance(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        scorers, names = [scorer(own.fit) for own in self.results.values()], list(self.results)
        total, different, gaps = self.results[self.reference].model.dataset.sample.reduce(
            functools.partial(_differences, scorers),
            lambda a, b: (a[0] + b[0], a[1] + b[1], np.maximum(a[2], b[2])),
        )
        disagreement = different / total
        return pd.DataFrame(disagreement, names, names), pd.DataFrame(gaps, names, names)

    def _effects(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        if not self.results[self.reference].model.spec.variables:
            return (pd.DataFrame(columns=list(self.results), dtype=float),) * 2
        frames = {
            name: type(fit)(fit.model, without_limits(fit.inference)).get_margeff().summary_frame()
            for name, fit in self.results.items()
        }
        labels = frames[self.reference]
        index = labels["term"] + (": " + labels["contrast"]).where(
            labels["contrast"] != "dy/dx", ""
        )
        index = labels["outcome"] + "~" + index if "outcome" in labels else index
        estimates, errors = (
            pd.DataFrame(
                {name: frame[column].to_numpy() for name, frame in frames.items()}, list(index)
            )
            for column in ("estimate", "std_error")
        )
        return estimates, errors

    def _findings(self) -> list[tuple[bool, str]]:
        worst, gap = self.table["delta_aic"].idxmax(), self.table["delta_aic"].max()
        findings = [
            (gap > _AIC_GAP, f"{self.best} fits best, and {worst} worst, by {gap:.1f} in AIC.")
        ]
        if self.results[self.best].inference.covariance.allows_dependence:
            findings = [(False, "AIC takes clustered rows as independent, so it is not counted.")]
        moves = (
            self.effects.sub(self.effects[self.best], axis=0)
            .abs()
            .div(self.effect_errors[self.best], axis=0)
            .stack()
            .dropna()
        )
        if len(moves):
            (term, link), move = moves.idxmax(), moves.max()
            text = (
                f"The average effect that moves most is {term} under {link}, "
                f"by {move:.2f} standard errors."
            )
            findings.append((move > _EFFECT_GAP, text))
        if self._measures and len(self._measures["test_error"].dropna()) > 1:
            differences = self.paired_differences()
            link = differences["statistic"].abs().idxmax()
            change, statistic = differences.loc[link, ["difference", "statistic"]]
            text = (
                f"The clearest change in test error is {link}'s: {change:+.4f}, "
                f"or {abs(statistic):.2f} standard errors."
            )
            findings.append((abs(statistic) > _ERROR_GAP, text))
        return findings


_SPLIT_MEANS = {"log_loss": "log loss", "aic": "training AIC", "bic": "training BIC"}
