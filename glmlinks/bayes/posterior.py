"""The draws of a posterior, and all that is reported from them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from glmlinks.bayes import criteria, diagnostics, evidence
from glmlinks.bayes.criteria import spread_out
from glmlinks.bayes.density import Density
from glmlinks.bayes.priors import LogPrior, Prior, standard_scores
from glmlinks.bayes.proposals import Modes
from glmlinks.data.messages import check_choice, check_fraction
from glmlinks.effects.fitted_values import predictor_of
from glmlinks.effects.predictor import Predictor
from glmlinks.effects.queries import Subject
from glmlinks.effects.reports import Reports
from glmlinks.fitting.fit import Estimator
from glmlinks.fitting.standardized import Standardized
from glmlinks.inference import summary as tables
from glmlinks.inference.fitted import remembered
from glmlinks.inference.summary import Section, Summary
from glmlinks.inference.tables import data_notes, parameter_rows
from glmlinks.inference.uncertainty import LOG, Scale
from glmlinks.models.base import Model
from glmlinks.models.mixed.family import Mixed
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import serial_blas
from glmlinks.storage.codec import Saved

_REPORT_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class OverDraws:
    """Uncertainty as the spread of a quantity over the draws."""

    params: Array
    notes: list[str]
    order = 0
    statistic = ""
    complete_df = None

    @np.errstate(all="ignore")
    def summarize(self, values: Array, jacobian: Array | None, scale: Scale, alpha: float) -> Array:
        """The mean (of a ratio, the median), the sd and the equal-tailed interval; no test."""
        draws = scale.back(values)
        no_test = np.full((2, draws.shape[1]), np.nan)
        ends = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0)
        # A ratio need not have a posterior mean.
        centre = np.median(draws, axis=0) if scale is LOG else draws.mean(axis=0)
        return np.vstack([centre, draws.std(axis=0, ddof=1), no_test, ends]).T


class Posterior(Reports, Saved, stored_as="posterior"):
    """Draws from a posterior, as `sample` returns them.

    `predict`, `get_prediction`, `get_margeff` and `contrast` are those of a fit, with posterior
    means, standard deviations and equal-tailed intervals from up to 4,000 of the draws.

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

    def summary(self, alpha: float = 0.05) -> Summary:
        """The printable form of `summary_frame`, with the prior and the state of the chains.

        Parameters
        ----------
        alpha : float
            One minus the level of the intervals.
        """
        model, (chains, count), frame = self.model, self._loglikes.shape, self.summary_frame(alpha)
        show = tables.row_format(frame["sd"])
        cells = [
            [
                *show(row[1], row[:4]),
                f"{row[4]:.2g}" if row[4] >= 1e-4 else f"{row[4]:.0e}",
                f"{min(row[5:7]):.0f}",
                f"{row[7]:.3f}",
            ]
            for row in frame.to_numpy()
        ]
        left = [
            *model.family.outcome_facts(model.spec),
            *model.family.facts(),
            ("Sampler", self.record["sampler"]),
        ]
        right = [
            ("Observations", f"{self.nobs:,}"),
            ("Chains", str(chains)),
            ("Draws each", f"{count:,}"),
        ]
        right.append(("Converged", "yes" if self.converged else "NO"))
        header = ["", "mean", "sd", *tables.interval_header(alpha), "MC err", "ESS", "R-hat"]
        notes = [] if self.converged else [self.failure_note]
        notes += [
            self.record["prior"],
            "ESS is the lesser of the bulk's and the tails'.",
            *data_notes(model.dataset),
        ]
        sections = [
            Section.of_facts(left, right),
            Section(header, parameter_rows(model.problem, cells), "lrrrrrrr"),
        ]
        return Summary(f"{model.title}: posterior", sections, notes)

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
        from glmlinks.inference import plots

        known = self.model.param_names
        names = (
            known[:12] if params is None else [params] if isinstance(params, str) else list(params)
        )
        for name in names:
            check_choice("params", name, known)
        axes = np.reshape(plots.panels(2 * len(names), columns=2, size=(4.0, 1.35)), (-1, 2))
        for name, (left, right) in zip(names, axes, strict=True):
            chains = self.draws[name].to_numpy().reshape(self._loglikes.shape)
            edges = np.linspace(np.quantile(chains, 0.0005), np.quantile(chains, 0.9995), 201)
            shown = np.arange(0, chains.shape[1], chains.shape[1] // 500 + 1)
            for i, chain in enumerate(chains):
                heights = np.histogram(chain, edges)[0] / (len(chain) * (edges[1] - edges[0]))
                smooth = ndimage.gaussian_filter1d(heights, 30 * len(chain) ** -0.2)
                left.plot((edges[1:] + edges[:-1]) / 2, smooth, linewidth=1, **plots.style(i))
                right.plot(
                    shown, chain[shown], color=plots.style(i)["color"], linewidth=0.4, alpha=0.6
                )
            left.set_title(plots.text(name), loc="left", fontsize="medium")
            left.set(yticks=[], ylim=(0, None))
        axes[-1, 0].set_xlabel("Value")
        axes[-1, 1].set_xlabel("Draw")
        return axes[0, 0].figure

    def to_arviz(self) -> Any:
        """The draws and their log-densities for ArviZ, which is the extra ``glmlinks[arviz]``.

        A parameter named "chain" or "draw" gets a trailing underscore, and a slash in a name
        becomes the Unicode division slash.
        """
        import arviz

        shape, draws = self._loglikes.shape, dict[str, Array]()
        for name, column in self.draws.items():
            # ArviZ keeps two names for its dimensions, and reads a slash as a path.
            key = str(name).replace("/", "\N{DIVISION SLASH}")
            while key in ("chain", "draw", *draws):
                key += "_"
            draws[key] = column.to_numpy().reshape(shape)
        groups: dict[str, Any] = {"posterior": draws, "sample_stats": {"lp": self._densities}}
        return (
            arviz.from_dict(**groups)
            if arviz.__version__.startswith("0.")
            else arviz.from_dict(groups)
        )

    def __repr__(self) -> str:
        return f"<Posterior of {repr(self.model)[1:-1]}; see summary()>"

    @property
    def _subject(self) -> Subject:
        return Subject(self.model.dataset, self._predictor, self._uncertainty)

    def _predictor(self, which: Any = "mean", given: Any = None) -> Predictor:
        if which == "conditional":
            raise ValueError(
                "A posterior's intercepts are integrated out, so it gives population averages. "
                "For a group's own probabilities, use the fit's predict(which='conditional')."
            )
        return predictor_of(Estimator().at(self.model.problem, self._flat[0]), which, given)

    @functools.cached_property
    def _uncertainty(self) -> OverDraws:
        thetas = np.clip(spread_out(self._flat, _REPORT_DRAWS), *self._parameters.edges)
        notes = [
            f"Posterior means (of ratios, medians), sds and equal-tailed intervals, "
            f"from {len(thetas):,} draws."
        ]
        return OverDraws(
            thetas @ self._parameters.basis.T,
            notes + ([] if self.converged else [self.failure_note]),
        )

    @functools.cached_property
    def _density(self) -> Density:
        default = self.record.get("default_prior")
        if default is None and self.prior.coef is None:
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
        bulk, tail, r_hat = self._convergence.T
        return (
            f"The chains have not converged: the worst R-hat is {r_hat.max():.3f} (under "
            f"{diagnostics.MAX_R_HAT} is good), bulk ESS {bulk.min():.0f} "
            f"({diagnostics.MIN_BULK_ESS}) "
            f"and tail ESS {tail.min():.0f} ({diagnostics.MIN_TAIL_ESS}). "
            "Raise max_draws, or use a tighter prior."
        )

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
