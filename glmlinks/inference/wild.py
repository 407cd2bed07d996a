"""The wild cluster score bootstrap of Kline and Santos (2012), with the null imposed."""

import functools
from typing import Any

import numpy as np
from scipy import optimize

from glmlinks.data.messages import check_count, check_fraction
from glmlinks.fitting.parameters import Restriction
from glmlinks.inference import summary as tables
from glmlinks.inference import tests
from glmlinks.inference.fitted import BLIND_NOTE, Inference
from glmlinks.inference.resampling import FEWEST_REPS
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import row_slices, serial_blas

#: With so few clusters, signs alone give too few distinct samples. Webb's six weights give more.
_MOST_FOR_WEBB = 12
_WEBB = np.outer([-1, 1], np.sqrt([0.5, 1.0, 1.5])).ravel()
_SIGNS = np.array([-1.0, 1.0])


class WildTest(Summarized):
    """A test whose null distribution comes from multiplying each cluster's score at random.

    Attributes
    ----------
    statistic : float
        The score statistic, with the clusters' own variance.
    pvalue : float
        The share of the replicates, counted with the sample itself, that are at least as large.
    df, reps : int
    """

    def __init__(self, inference: Inference, hypothesis: Any, reps: int, seed: Any) -> None:
        check_count("reps", reps, FEWEST_REPS)
        if len(inference.covariance.ways) != 1:
            raise ValueError(
                "wild_test needs a fit that is clustered one way. Use "
                "get_robustcov_results('cluster', groups='column').wild_test(...)."
            )
        self._inference, self._null = inference, tests.read(inference.fit.parameters, hypothesis)
        self._seed = np.random.default_rng(seed).integers(2**63)
        self.df, self.reps = len(self._null.matrix), int(reps)
        self.statistic, self.pvalue = self._test(self._null)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """The values of the hypothesis's left side that the test does not reject.

        Parameters
        ----------
        alpha : float

        Returns
        -------
        ndarray
            The two ends. One is infinite if the test rejects nothing on that side.
        """
        check_fraction("alpha", alpha)
        if self.df > 1:
            raise ValueError("An interval is for a hypothesis of one restriction. Test each alone.")
        fit, matrix = self._inference.fit, self._null.matrix
        error = np.linalg.norm(self._inference.loadings(matrix, is_unbounded=True))
        if np.isnan(error * self.pvalue):
            return np.full(2, np.nan)

        @functools.cache
        def excess(value: float) -> float:
            return self._test(self._null._replace(values=np.array([value])))[1] - alpha - 1e-12

        centre, ends = float(matrix[0] @ fit.unbounded), np.array([-np.inf, np.inf])
        for side, sign in enumerate((-1, 1)):
            inner = centre
            for outer in centre + sign * error * 1.4 ** np.arange(1, 11):
                if np.isnan(excess(outer)):
                    ends[side] = np.nan
                    break
                if excess(outer) < 0:
                    ends[side] = optimize.brentq(excess, inner, outer, xtol=1e-4 * error)
                    break
                inner = outer
        scalar = fit.parameters.scalars.get(int(np.flatnonzero(matrix[0])[0]))
        return ends if scalar is None else scalar.reported(np.clip(ends, *scalar.edges))

    def summary(self) -> Summary:
        """A printable summary."""
        clusters = self._inference.errors["clusters"]
        row = [str(self.df), tables.number(self.statistic), f"{self.pvalue:.4f}"]
        weights = "Webb's weights" if clusters <= _MOST_FOR_WEBB else "random signs"
        notes = [f"{self.reps:,} replicates of {clusters:,} clusters' scores, with {weights}."]
        notes += [BLIND_NOTE] if np.isnan(self.pvalue) else []
        section = Section(["restrictions", "statistic", "p-value"], [row], "lrr")
        return Summary(f"Wild cluster bootstrap test of {self._null.name}", [section], notes)

    @serial_blas
    def _test(self, null: Restriction) -> tuple[float, float]:
        inference = self._inference
        at = tests.Restricted.of(inference, null)
        problem = inference.covariance.with_labels(at.problem)
        kernel, theta = problem.kernel, at.theta
        loadings = (null.matrix @ problem.parameters.basis @ at.bread).T
        scores = problem.sample.reduce_sums_by(
            "cluster",
            lambda b, members: kernel.summed_scores(b, theta, members) @ loadings,
            np.asarray,
        )
        count = len(scores)
        if count <= self.df or tests.is_blind(inference, null) or not np.isfinite(scores).all():
            return np.nan, np.nan
        # No order of the clusters, nor any unit of the scores, should change the draws' effect.
        scores = np.linalg.qr(scores[np.argsort(np.abs(scores[:, 0]), kind="stable")])[0]
        if count > _MOST_FOR_WEBB:  # signs leave the variance as it is
            choices, statistics = _SIGNS, lambda weights: ((weights @ scores) ** 2).sum(axis=1)
        else:
            choices, statistics = _WEBB, functools.partial(_studentised, scores)
        observed = statistics(np.ones((1, count)))[0]
        rng = np.random.default_rng(self._seed)
        larger = 0
        for part in row_slices(self.reps, 2**20 // count + 1):
            weights = rng.choice(choices, (part.stop - part.start, count))
            larger += int(np.sum(statistics(weights) >= observed * (1 - 1e-9)))
        return float(observed), (1 + larger) / (1 + self.reps)


def _studentised(scores: Array, weights: Array) -> Array:
    sums, variances = weights @ scores, (scores.T * weights[:, None] ** 2) @ scores
    return np.sum(sums * np.linalg.solve(variances, sums[..., None])[..., 0], axis=1)
