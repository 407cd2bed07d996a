"""The draws of a posterior, and all that is reported from them."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.bayes import criteria, diagnostics, evidence, export, predictive, sensitivity
from glmlinks.bayes.criteria import spread_out
from glmlinks.bayes.density import Density
from glmlinks.bayes.log_prior import LogPrior, standard_scores
from glmlinks.bayes.priors import Prior
from glmlinks.bayes.proposals import Modes
from glmlinks.data.messages import check_choice, check_count, check_fraction
from glmlinks.diagnostics.performance import Performance
from glmlinks.effects.fitted_values import predictor_of
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.queries import Subject
from glmlinks.effects.reports import Reports
from glmlinks.fitting.fit import Estimator
from glmlinks.fitting.standardized import Standardized
from glmlinks.inference import joint
from glmlinks.inference import summary as tables
from glmlinks.inference.covariance import Covariance
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.fitted import Inference, remembered
from glmlinks.inference.legend import Facts, Legend, Patterns, View
from glmlinks.inference.ratios import Ratios
from glmlinks.inference.summary import Section, Summary
from glmlinks.inference.tables import data_notes, parameter_rows
from glmlinks.inference.uncertainty import OverDraws
from glmlinks.models.base import Model
from glmlinks.models.mixed.draws import drawn_effects
from glmlinks.models.mixed.family import Mixed
from glmlinks.models.mixed.predictions import MixedPredictor
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas
from glmlinks.storage.files import Saved
lazy from glmlinks.bayes import figures

_REPORT_DRAWS = 4000


class Posterior(Reports, Performance, Saved, stored_as="posterior"):
    """Draws from a posterior, as `sample` returns them.

    Predictions, effects and ratios are those of a fit, with posterior means, standard deviations
    and equal-tailed intervals from up to 4,000 of the draws. Their tables have those ``draws``.
    ROC curves and calibration judge the posterior mean of each probability.

    Attributes
    ----------
    model : Model
    prior : Prior
    converged : bool
        Whether R-hat and ESS are good for every parameter.
    """

    def __init__(
        self,
        model: Model,
        prior: Prior,
        thetas: Array,
        loglikes: Array,
        densities: Array,
        record: dict[str, Any],
    ) -> None:
        self.model, self.prior, self.converged = model, prior, record["converged"]
        self._thetas, self._loglikes, self._densities = thetas, loglikes, densities
        self.record, self._parameters = record, model.problem.parameters
        self._flat = thetas.reshape(-1, model.nparams)

    @functools.cached_property
    def draws(self) -> pd.DataFrame:
        """A column for each parameter, and a row for each chain and draw."""
        index = pd.MultiIndex.from_product(
            map(range, self._loglikes.shape), names=["chain", "draw"]
        )
        return pd.DataFrame(self._parameters.reported(self._flat), index, self.model.param_names)

    @property
    def params(self) -> pd.Series:
        """The posterior means."""
        return self.draws.mean()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each parameter's mean, sd, equal-tailed interval, Monte Carlo error, ESS and R-hat.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.
        """
        check_fraction("alpha", alpha)
        values = self._parameters.reported(self._thetas)
        flat = values.reshape(-1, values.shape[2])
        ends = np.quantile(flat, [alpha / 2, 1 - alpha / 2], axis=0)
        error = diagnostics.mean_error(values.transpose(2, 0, 1))
        columns = np.column_stack(
            [flat.mean(axis=0), flat.std(axis=0, ddof=1), *ends, error, self._convergence]
        )
        names = ["mean", "sd", "conf_low", "conf_high", "mcse", "ess_bulk", "ess_tail", "r_hat"]
        return pd.DataFrame(columns, self.model.param_names, names)

    def coefficients(self) -> Estimates:
        """The parameters as a table of estimates, which can be plotted and compared."""
        note = "Posterior means, sds and equal-tailed intervals."
        own = OverDraws(self.draws.to_numpy(), [note, *self._warnings])
        return Estimates(
            pd.DataFrame({"term": self.model.param_names, "contrast": ""}),
            functools.partial(joint.summarized, own),
            lambda: own.of(spread_out(own.params, _REPORT_DRAWS), None),
            "Posterior means",
            own.notes,
            legend=Legend.of_parameters(self.model.problem, operator.add(*self._facts)),
            statistic="",
        )

    def _ratios(self, kind: str, alpha: float, per: Any, method: str | None) -> Estimates:
        if method is not None:
            raise ValueError("A posterior's intervals are its quantiles. Leave out method=.")
        ratios = Ratios.of(self.model.problem, kind, per, operator.add(*self._facts))
        return ratios.of_draws(self._uncertainty, alpha)

    def summary(
        self,
        alpha: float = 0.05,
        *,
        keep: Patterns = None,
        drop: Patterns = None,
        digits: int | None = None,
    ) -> Summary:
        """The printable form of `summary_frame`, with the prior and the state of the chains.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.
        keep, drop, digits : optional
            As in `glmlinks.table`.
        """
        model, frame = self.model, self.summary_frame(alpha)
        show = tables.row_format(frame["sd"], digits)
        cells = [
            [
                *show(row[1], row[:4]),
                f"{row[4]:.2g}" if row[4] >= 1e-4 else f"{row[4]:.0e}",
                f"{min(row[5:7]):.0f}",
                f"{row[7]:.3f}",
            ]
            for row in frame.to_numpy()
        ]
        header = ["", "mean", "sd", *tables.interval_header(alpha), "MC err", "ESS", "R-hat"]
        rows, omitted = parameter_rows(model.problem, cells, View(keep, drop))
        notes = [
            *omitted,
            *self._warnings,
            self.record["prior"],
            *sensitivity.notes(self._sensitivity),
            "ESS is the lesser of the bulk's and the tails'.",
            *data_notes(model.dataset),
        ]
        sections = [Section.of_facts(*self._facts), Section(header, rows, "lrrrrrrr")]
        return Summary(f"{model.title}: posterior", sections, notes)

    @property
    def _facts(self) -> tuple[Facts, Facts]:
        family, (chains, count) = self.model.family, self._loglikes.shape
        left = [*family.outcome_facts(self.model.spec), *family.facts()]
        left.append(("Sampler", self.record["sampler"]))
        left += [] if self.divergences is None else [("Divergences", f"{self.divergences:,}")]
        right = [("Observations", f"{self.nobs:,}"), ("Chains", str(chains))]
        right += [("Draws each", f"{count:,}"), ("Converged", "yes" if self.converged else "NO")]
        return left, right

    @property
    def divergences(self) -> int | None:
        """How many transitions of Hamiltonian Monte Carlo diverged; None for the other sampler."""
        return int(self.record["diverged"].sum()) if "diverged" in self.record else None

    @property
    def divergence_notes(self) -> list[str]:
        """What to say if there were any."""
        if not self.divergences:
            return []
        return [
            f"{self.divergences:,} of {self._loglikes.size:,} transitions diverged, so the draws "
            "may miss a narrow part of the posterior. Use a tighter prior or a simpler model."
        ]

    @property
    def _warnings(self) -> list[str]:
        return ([] if self.converged else [self.failure_note]) + self.divergence_notes

    def prior_sensitivity(self) -> pd.DataFrame:
        """How far each parameter moves as the prior or the likelihood is raised to a power.

        Returns
        -------
        DataFrame
            From a ``prior`` of 0.05, the ``diagnosis`` is a prior-data conflict or a strong prior.

        References
        ----------
        Kallioinen, Paananen, Buerkner and Vehtari (2024), Detecting and diagnosing prior and
        likelihood sensitivity with power-scaling, *Statistics and Computing* 34.
        """
        return self._sensitivity.copy()

    @functools.cached_property
    def _sensitivity(self) -> pd.DataFrame:
        logs = self._loglikes.ravel(), self._densities.ravel()
        return sensitivity.table(self._parameters, self._flat, *logs)

    @serial_blas
    def simulate(self, seed: Any = None, *, draws: int | None = None) -> pd.DataFrame:
        """Draw data sets from the posterior predictive distribution, at the predictors of the fit.

        Parameters
        ----------
        seed : int or numpy Generator, optional
        draws : int, optional
            By default 1,000, or fewer for over 10,000 rows.

        Returns
        -------
        DataFrame
            A row for each draw, and a column for each row of the data; under its outcome, if there
            are several. Values are as in a fit's ``simulate``. Random effects are drawn anew.

        Examples
        --------
        >>> import glmlinks as gl
        >>> posterior = gl.bayes.sample(gl.logit("type ~ glu", gl.datasets.load("pima")), seed=1)
        >>> shares = posterior.simulate(seed=1).mean(axis=1)
        """
        return self._replicates(self._some(draws, self._flat), seed).frame()

    @serial_blas
    def plot_predictive(
        self, by: Any = None, *, draws: int | None = None, seed: Any = 0, ax: Any = None
    ) -> Any:
        """Plot the data against the intervals of `simulate`, and return the figure.

        Each outcome gets its shares in bins, and the distribution of its successes: in a group, in
        a row of counts, or else in all rows.

        Parameters
        ----------
        by : str or array, optional
            The variable to bin by; by default the predicted probability.
        draws, seed
            As in `simulate`.
        ax : list of matplotlib Axes, optional
            Two for each outcome.
        """
        replicates = self._replicates(self._some(draws, self._flat), seed)
        return figures.predictive_check(self.inference.fit, replicates, by, ax)

    def _some(self, count: int | None, values: Array, chains: int = 1, least: int = 25) -> Array:
        """So many evenly spaced draws, or as many as are quick for these rows."""
        if count is None:
            count = int(np.clip(predictive.USUAL_CELLS / (chains * self.nobs), least, 1000))
        else:
            check_count("draws", count, 1, len(values))
        return values[:: max(len(values) // count, 1)][:count]

    def _replicates(self, thetas: Array, seed: Any) -> predictive.Replicates:
        return predictive.Replicates.of(self.inference.fit, self._unbounded(thetas), seed)

    @serial_blas
    def dic(self, focus: str = "marginal") -> criteria.Dic:
        """The deviance information criterion, with the posterior means plugged in for pD.

        Parameters
        ----------
        focus : {"marginal", "conditional"}
            Whether random intercepts are integrated out, or count as parameters as they do for
            Hahn and Soyer. Only the marginal DIC compares across kinds of model.

        Returns
        -------
        Dic
        """
        check_choice("focus", focus, ["marginal", "conditional"])
        if focus == "conditional" and isinstance(self.model.family, Mixed):
            return criteria.conditional_dic(self._density, self._flat)
        return criteria.marginal_dic(self._density, self._flat, self._loglikes.ravel())

    @serial_blas
    def waic(self) -> criteria.Elpd:
        """Watanabe's criterion, with a group as one unit."""
        return criteria.waic(self._density, self._flat)

    @serial_blas
    def loo(self) -> criteria.Elpd:
        """Leave-one-out cross-validation by Pareto smoothing, with groups left out whole."""
        rng = np.random.default_rng(self.record["seed"])
        return criteria.loo(
            self._density, self._flat, lambda density: evidence.afresh(density, rng)
        )

    @serial_blas
    def log_marginal_likelihood(self, method: str = "bridge") -> evidence.Evidence:
        """The log of the likelihood averaged over the prior, of which Bayes factors are made.

        Parameters
        ----------
        method : {"bridge", "laplace-metropolis"}
            The second is Hahn and Soyer's. It takes the posterior to be normal.

        Returns
        -------
        Evidence
        """
        check_choice("method", method, ["bridge", "laplace-metropolis"])
        if method == "laplace-metropolis":
            return evidence.laplace_metropolis(self._density, self._thetas)
        rng = np.random.default_rng(self.record["seed"])
        modes = Modes(*self.record["modes"]) if "modes" in self.record else None
        return evidence.bridge(self._density, self._thetas, self._densities, modes, rng)

    def plot(self, params: str | Sequence[str] | None = None) -> Any:
        """Draw each chain's density and trace, for `params` or the first 12; return the figure."""
        known = self.model.param_names
        names = (
            known[:12] if params is None else [params] if isinstance(params, str) else list(params)
        )
        for name in names:
            check_choice("params", name, known)
        return figures.chains([(name, self._by_chain(name)) for name in names])

    def _by_chain(self, name: str) -> Array:
        return self.draws[name].to_numpy().reshape(self._loglikes.shape)

    @serial_blas
    def to_arviz(self, *, draws: int | None = None, seed: Any = 0) -> Any:
        """The posterior for ArviZ, which is the extra ``glmlinks[arviz]``.

        With the rows of the fit, it also has the log-likelihood of each unit, predictive draws and
        the observed data, for ``az.loo`` and predictive plots. A name that ArviZ keeps for itself
        gets a trailing underscore, and a slash in a name becomes the Unicode division slash.

        Parameters
        ----------
        draws : int, optional
            How many of each chain the groups hold. By default 1,000, or down to 250 for over 2,500
            rows. Past 50,000 rows, the groups with a value for each row come only if it is given.
            The groups ``full_posterior`` and ``full_sample_stats`` hold the whole chains.
        seed : int or numpy Generator, optional
        """
        shape, dims = self._loglikes.shape, dict[str, list[str]]()
        columns = {name: self._by_chain(name) for name in self.model.param_names}
        stats = {"lp": self._densities}
        stats |= {"diverging": self.record["diverged"]} if "diverged" in self.record else {}
        groups, kept = dict[str, Any](), self._some(draws, np.arange(shape[1]), shape[0], 250)
        if self.model.dataset.rows is not None and (draws or self.nobs <= 50_000):
            thetas = self._thetas[:, kept]
            replicates = None
            if not self._density.problem.family.no_probabilities:
                replicates = self._replicates(thetas.reshape(-1, self.model.nparams), seed)
            groups, dims = export.pointwise_groups(self._density, thetas, replicates)
        groups |= {"posterior": export.named(columns), "sample_stats": stats}
        return export.to_arviz(groups, dims, kept)

    def __repr__(self) -> str:
        return f"<Posterior of {repr(self.model)[1:-1]}; see summary()>"

    @property
    def _subject(self) -> Subject:
        def uncertainty(which: Any) -> OverDraws:
            return self._with_effects[0] if which == "conditional" else self._uncertainty

        facts = functools.partial(operator.add, *self._facts)
        return Subject(self.model.dataset, self._predictor, uncertainty, facts)

    @functools.cached_property
    def inference(self) -> Inference:  # type: ignore[override]
        """The posterior mean, and some draws, as the checks of predictions take them."""
        fit = Estimator().at(self.model.problem, self._parameters.theta(self.params))
        return Inference(fit, Covariance(), draws=self._unbounded(self._some(None, self._flat)))

    def _predictor(self, which: Any = "mean", given: Any = None) -> Predictor:
        predictor = predictor_of(self.inference.fit, which, given)
        if isinstance(predictor, MixedPredictor) and which == "conditional":
            return replace(predictor, drawn=self._with_effects[1])
        return predictor

    @functools.cached_property
    def _uncertainty(self) -> OverDraws:
        return self._over(spread_out(self._flat, _REPORT_DRAWS))

    @functools.cached_property
    @serial_blas
    def _with_effects(self) -> tuple[OverDraws, list[Array]]:
        """Some of the draws, each with a draw of the random effects."""
        thetas = np.clip(self._some(None, self._flat), *self._parameters.edges)
        rng = np.random.default_rng(self.record["seed"])
        return self._over(thetas), drawn_effects(self.model.problem, thetas, rng)

    def _over(self, thetas: Array) -> OverDraws:
        note = (
            "Posterior means (of ratios, medians), sds and equal-tailed intervals, "
            f"from {len(thetas):,} draws."
        )
        return OverDraws(self._unbounded(thetas), [note, *self._warnings])

    def _unbounded(self, thetas: Array) -> Array:
        return np.clip(thetas, *self._parameters.edges) @ self._parameters.basis.T

    @functools.cached_property
    def _density(self) -> Density:
        default = self.record.get("default_prior")
        if default is None and self.prior.of_all is None:
            # Format 1 did not store the default prior, which went by means and sds alone.
            default = standard_scores(self.model.problem, Standardized.of(self.model.problem))
        return Density(self.model.problem, LogPrior(self.prior, self.model.problem, default))

    @functools.cached_property
    def _convergence(self) -> Array:
        return diagnostics.convergence(self._parameters.reported(self._thetas))

    @property
    @remembered("nobs")
    def nobs(self) -> int:
        """The rows used, times their frequency weights."""
        return self.model.nobs

    @property
    @remembered("fingerprint")
    def fingerprint(self) -> tuple[int, ...]:
        """A key of the rows and responses, which is equal for posteriors that can be compared."""
        return self.model.dataset.fingerprint()

    @property
    def failure_note(self) -> str:
        """How far the chains are from converged."""
        return diagnostics.failure_note(self._convergence)

    def _record_all(self) -> None:
        self.nobs, self.fingerprint  # noqa: B018

    def stored_state(self) -> dict[str, Any]:
        """See `Storable`."""
        draws = {"thetas": self._thetas, "loglikes": self._loglikes, "densities": self._densities}
        return {"model": self.model, "prior": self.prior, **draws, "record": self.record}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Posterior:
        """See `Storable`."""
        keys = ("model", "prior", "thetas", "loglikes", "densities", "record")
        return cls(*(state[key] for key in keys))
