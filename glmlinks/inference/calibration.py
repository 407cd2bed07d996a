"""How well probabilities match the observed shares: in the large, in slope, and along a curve."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmlinks.data.formula.transforms import quantiles
from glmlinks.inference import joint
from glmlinks.inference.classification import NO_UNITS, Scored
from glmlinks.inference.estimates import Estimates
from glmlinks.inference.legend import Legend, Row
from glmlinks.inference.uncertainty import DeltaMethod, critical_value
from glmlinks.numerics import Array, linalg
from glmlinks.numerics.newton import Evaluation, maximize
from glmlinks.numerics.splines import restricted_cubic
lazy from glmlinks.inference import plots

NAMES = ["brier", "intercept", "slope"]


class Recalibration:
    """Logistic regressions of the outcomes on the log odds of their predictions.

    Attributes
    ----------
    weights : ndarray
        Each row's. A prediction of exactly 0 or 1 has no log odds, and so has none.
    """

    @np.errstate(all="ignore")
    def __init__(self, scored: Scored) -> None:
        scored.require_determined()
        self.scored, logs = scored, np.log(scored.probability / scored.complement)
        self.weights = scored.frequency * scored.sampling * np.isfinite(logs)
        self.log_odds, self.ones = np.where(self.weights > 0, logs, 0.0), np.ones((len(logs), 1))

    @property
    def designs(self) -> list[tuple[Array, Any]]:
        """The columns and the offset of the regression for the intercept, and for the slope."""
        return [
            (self.ones, self.log_odds),
            (np.vstack([self.ones.T, self.log_odds]).T, self.log_odds),
        ]

    def measures(self) -> Array:
        """The Brier score, the intercept and the slope."""
        intercept, slope = (self.fit(*design)[0][-1] for design in self.designs)
        return np.array([self.scored.brier, intercept, 1 + slope])

    @np.errstate(all="ignore")
    def fit(self, matrix: Array, offset: Array) -> tuple[Array, Array, Array]:
        """The coefficients, NaN without a maximum; the inverse information; the fitted shares."""
        won, trials = self.weights * self.scored.successes, self.weights * self.scored.trials
        fitted = offset

        def objective(point: Array, order: int) -> Evaluation:
            nonlocal fitted
            index = matrix @ point + offset
            lesser = np.exp(-np.abs(index))
            value = won @ index - trials @ (np.maximum(index, 0) + np.log1p(lesser))
            greater = 1 / (1 + lesser)
            fitted = np.where(index > 0, greater, lesser * greater)
            hessian = -(matrix.T * (trials * lesser * greater * greater) @ matrix)
            return Evaluation(value, (won - trials * fitted) @ matrix, hessian)

        found = maximize(objective, np.zeros(matrix.shape[1]), tol=1e-6, maxiter=25)
        if not found.converged:
            return found.point * np.nan, found.hessian * np.nan, fitted
        return found.point, np.linalg.inv(-found.hessian), fitted

    def pulls(self, matrix: Array, offset: Array) -> tuple[Array, Array, Array]:
        """The coefficients; and how a success and how a failure in each row moves them."""
        point, inverse, fitted = self.fit(matrix, offset)
        moves = inverse @ matrix.T * (self.weights > 0)
        return point, moves * (1 - fitted), moves * -fitted

    def curve(self, alpha: float) -> pd.DataFrame:
        """The observed share as a smooth function of the prediction, with its band."""
        levels = self.scored.levels.query("probability > 0 and complement > 0")
        logs = np.log(levels["probability"] / levels["complement"]).to_numpy()
        rarer = min(levels["successes"].astype(bool).sum(), levels["failures"].astype(bool).sum())
        shares = [0.05, 0.35, 0.65, 0.95] if rarer >= 50 else [0.1, 0.5, 0.9]
        low, *knots, high = quantiles(
            logs, levels["individuals"].to_numpy(), [0.005, *shares, 0.995]
        )
        knots = sorted(set(knots)) if len(logs) > 2 * len(shares) else []

        def basis(values: Array) -> Array:
            bends = restricted_cubic(values, knots) if len(knots) > 2 else values
            return np.column_stack([np.ones(len(values)), bends])

        point, *pulls = self.pulls(basis(self.log_odds), self.log_odds)
        covariance, units = self.scored.covariance(*pulls)
        grid = np.linspace(low, high, 100)
        index = basis(grid) @ point + grid
        margin = np.sqrt(np.sum(basis(grid) @ covariance * basis(grid), axis=1))
        margin *= critical_value(alpha, units - 1)
        columns = special.expit([grid, index, index - margin, index + margin]).T
        return pd.DataFrame(columns, columns=["predicted", "estimate", "conf_low", "conf_high"])


class Calibration(Estimates):
    """The Brier score and the calibration intercept and slope, with sandwich errors.

    Attributes
    ----------
    brier : float
        The mean squared error of the probabilities.
    intercept : float
        What must be added to the log odds for the mean to be right; ideally 0.
    slope : float
        What the log odds must be multiplied by; ideally 1. Below that they are too extreme.
    """

    def __init__(self, scored: Scored, is_held_out: bool) -> None:
        self._recalibration = own = Recalibration(scored)
        (level, *first), (slope, *second) = (own.pulls(*design) for design in own.designs)
        self.brier, self.intercept, self.slope = scored.brier, float(level[0]), float(1 + slope[1])
        total = np.sum(scored.frequency * scored.sampling * scored.trials)
        squares = [scored.complement**2, scored.probability**2]
        pulls = (
            np.array([(errors - self.brier) / total, a[0], b[1]])
            for errors, a, b in zip(squares, first, second, strict=True)
        )
        covariance, units = scored.covariance(*pulls)
        is_known = np.isfinite(covariance.diagonal())
        root = np.where(is_known[:, None], linalg.square_root(np.nan_to_num(covariance)), np.nan)
        delta = DeltaMethod(np.array([self.brier, self.intercept, self.slope]), root, units - 1, [])
        notes = ["Perfect calibration has an intercept of 0 and a slope of 1."]
        if not is_held_out:
            notes.append("On the rows of the fit this flatters it. Pass data=, or use validate().")
        if certain := np.sum((own.weights == 0) & (scored.trials > 0)):
            notes.append(f"{certain:,} prediction(s) outside (0, 1) count only in the Brier score.")
        notes += [NO_UNITS] if np.isnan(units) else []
        rows = [Row(name, scored.name, name, name) for name in NAMES]
        super().__init__(
            pd.DataFrame({"term": NAMES, "contrast": ""}),
            functools.partial(joint.summarized, delta),
            lambda: delta,
            f"Calibration for {scored.name}",
            notes,
            legend=Legend(rows, [scored.name]),
            statistic=delta.statistic,
            null=None,
        )

    def curve(self, alpha: float = 0.05) -> pd.DataFrame:
        """The observed share against the prediction, by a spline in the log odds, with its band."""
        return self._recalibration.curve(alpha)

    def plot(self, ax: Any = None, alpha: float | None = None, groups: int = 10) -> Any:
        """Draw the `curve`, and the observed shares in so many `groups`; return the figure."""
        scored, curve = self._recalibration.scored, self.curve(alpha or 0.05)
        return plots.calibration(scored.bins(groups), scored.design_effect(groups)[0], curve, ax)
