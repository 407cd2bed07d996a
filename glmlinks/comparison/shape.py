"""The shape of a parametric link, by profile likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from glmlinks.comparison.links import require_link
from glmlinks.data.messages import check_fraction
from glmlinks.fitting.estimators import MaximumLikelihood
from glmlinks.fitting.fit import Fit, LinkShape
from glmlinks.fitting.search import Controls
from glmlinks.inference import summary as tables
from glmlinks.inference.covariance import Covariance
from glmlinks.inference.hypotheses import HypothesisTest
from glmlinks.inference.profiles import profile_limit
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.inference.uncertainty import critical_value
from glmlinks.links import ArandaOrdaz, Link, StudentT
from glmlinks.models.base import Model
from glmlinks.numerics.parallel import serial_blas
from glmlinks.results import Results
lazy from glmlinks.inference import plots


@dataclass(frozen=True)
class _Axis:
    """A coordinate for a family's shape: 0 at its lightest tail, and with smooth profiles."""

    name: str
    shape: Callable[[float], float]
    place: Callable[[float], float]
    end: float
    nested: dict[str, float]


_AXES = {
    StudentT: _Axis(
        "df",
        lambda s: 1 / s if s else np.inf,
        lambda df: 1 / df,
        4.0,
        {"probit": 0, "t8 (near logit)": 1 / 8, "cauchit": 1},
    ),
    ArandaOrdaz: _Axis(
        "alpha", math.expm1, math.log1p, math.log(51), {"cloglog": 0, "logit": math.log(2)}
    ),
}


def profile_link(model: Model, family: type[Link] = StudentT) -> LinkProfile:
    """Estimate the shape of the link itself.

    Parameters
    ----------
    model : Model
        Any likelihood model that takes a link, or its results.
    family : {glmlinks.links.StudentT, glmlinks.links.ArandaOrdaz}
        The t's df is searched from 0.25 to inf, and Aranda-Ordaz's alpha from 0 to 50.

    Returns
    -------
    LinkProfile

    Examples
    --------
    >>> import glmlinks as gl
    >>> swiss = gl.datasets.load("swiss_labor")
    >>> profile = gl.profile_link(gl.logit("participation ~ .", swiss), gl.links.ArandaOrdaz)
    """
    if not isinstance(family, type) or family not in _AXES:
        raise ValueError("family must be the class gl.links.StudentT or gl.links.ArandaOrdaz.")
    if isinstance(model, Results) and (
        model.fit.estimator.is_penalised
        or not model.inference.trusts_likelihood
        or model.inference.covariance.scale
    ):
        raise ValueError(
            "A profile trusts the plain likelihood, so it cannot keep this fit's penalty, "
            "sandwich errors or dispersion. Pass the model itself, or use compare_links."
        )
    with serial_blas:
        model = require_link(model)
        model.dataset.require_no_absorbed("profile_link", "their noise would bias the shape")
        return LinkProfile(model, family)


class LinkProfile(Summarized):
    """The profile likelihood of a link's shape.

    Attributes
    ----------
    shape : float
        The estimate; NaN if the data do not determine it.
    results : Results
        The fit at that shape. Its errors, also those of its predictions and effects, allow for
        the shape being estimated, and its AIC counts it.
    tests : DataFrame
        Likelihood-ratio tests of the named links that the family nests.
    profile : DataFrame
        The log-likelihood ``llf`` at each ``shape`` that was tried.
    """

    def __init__(self, model: Model, family: type[Link]) -> None:
        self._model, self._family, self._axis = model, family, _AXES[family]
        self._fits: dict[float, Fit] = {}
        grid = np.unique(
            [*self._axis.end * np.linspace(0, 1, 11) ** 2, *self._axis.nested.values()]
        )
        heights = np.array([self._height(s) for s in grid])
        top, self._is_flat = int(np.argmax(heights)), np.ptp(heights[np.isfinite(heights)]) < 1e-6
        self._best = float(grid[top])
        if not self._is_flat:
            bounds = grid[max(top - 1, 0)], grid[min(top + 1, len(grid) - 1)]
            found = optimize.minimize_scalar(
                lambda s: -max(self._height(s), -1e300), bounds=bounds, options={"xatol": 1e-5}
            )
            self._best = float(found.x) if -found.fun > heights[top] + 1e-9 else self._best
        self.shape = np.nan if self._is_flat else self._axis.shape(self._best)
        self.results = self._results()
        tests = {
            name: HypothesisTest.of(
                name, 2 * (self._height(self._best) - self._height(s)), 1, on_boundary=s == 0
            )
            for name, s in self._axis.nested.items()
        }
        self.tests = pd.DataFrame(
            [tuple(test)[:2] for test in tests.values()], list(tests), ["statistic", "pvalue"]
        )

    @property
    def profile(self) -> pd.DataFrame:
        """See the attributes."""
        constant = self.results.llf - self._height(self._best)
        rows = [(self._axis.shape(s), self._height(s) + constant) for s in sorted(self._fits)]
        return pd.DataFrame(rows, columns=["shape", "llf"])

    @serial_blas
    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The profile-likelihood interval. An end that the search did not reach is 0 or inf."""
        check_fraction("alpha", alpha)
        axis = self._axis
        low, high = (
            edge
            if edge == self._best
            else profile_limit(self._root_drop, self._best, step, critical_value(alpha), edge)
            for step, edge in ((-0.2, 0.0), (0.2, axis.end))
        )
        ends = sorted([axis.shape(low), axis.shape(np.inf if high == axis.end else high)])
        return float(ends[0]), float(ends[1])

    def summary(self, alpha: float = 0.05) -> Summary:
        """The shape with its interval, and the tests."""
        shape = [self._axis.name, *map(tables.number, (self.shape, *self.conf_int(alpha)))]
        tests = [
            [name, f"{statistic:.2f}", tables.p_value(p)]
            for name, (statistic, p) in self.tests.iterrows()
        ]
        sections = [
            Section(["Shape", "estimate", *tables.interval_header(alpha)], [shape], "lrrr"),
            Section(["Nested link", "LR statistic", "p-value"], tests, "lrr"),
        ]
        notes = [
            f"Log-likelihood {self.results.llf:.3f}. The interval is the profile likelihood's. "
            f"The test of {self.tests.index[0]} allows for its lying on the boundary.",
            self._note,
        ]
        return Summary(f"Profile likelihood of the {self._family.__name__} link", sections, notes)

    def plot(self, ax: Any = None, alpha: float = 0.05) -> Any:
        """Draw the profile, with the level that bounds the interval, and return the figure."""
        (ax,) = plots.panels(1, ax)
        drop, top = critical_value(alpha) ** 2 / 2, self._height(self._best)
        near = [s for s in sorted(self._fits) if self._height(s) > top - 3 * drop]
        low = max([0.0, *(s for s in self._fits if s < near[0])])
        high = min([self._axis.end, *(s for s in self._fits if s > near[-1])])
        grid = np.linspace(low, high, 25)
        ax.plot(grid, [self._height(s) - top for s in grid], **plots.style(0))
        ax.plot(self._best, 0, "o", color=plots.COLOURS[0])
        ax.axhline(-drop, **plots.GUIDE)
        for name, s in self._axis.nested.items():
            if low <= s <= high:
                ax.plot(s, self._height(s) - top, "s", color=plots.COLOURS[1], markersize=4)
                ax.annotate(
                    name,
                    (s, self._height(s) - top),
                    (6, -10),
                    textcoords="offset points",
                    fontsize="small",
                )
        # Round shapes, about evenly spaced.
        shapes = {
            float(f"{self._axis.shape(s):.{1 + (high - low < 0.3)}g}")
            for s in np.linspace(low, high, 7)
        }
        ax.set_xticks(
            [self._axis.place(shape) for shape in shapes], [f"{shape:g}" for shape in shapes]
        )
        ax.set(xlabel=self._axis.name, ylabel="Log-likelihood - its maximum")
        return ax.figure

    def _link(self, s: float) -> Link:
        return self._family(self._axis.shape(s))  # type: ignore[call-arg]

    def _fit(self, s: float) -> Fit:
        if (s := float(s)) not in self._fits:
            problem, estimator = self._model.clone(link=self._link(s)).problem, MaximumLikelihood()
            fits = [estimator.fit(problem)]
            usable = [t for t, fit in self._fits.items() if fit.converged]
            if usable and not (fits[0].converged and problem.family.links[0].log_concave):
                nearest = self._fits[min(usable, key=lambda t: abs(t - s))]
                fits.append(estimator.fit(problem, Controls(start=nearest.theta, explores=False)))
            self._fits[s] = max(fits, key=lambda fit: (fit.converged, fit.value))
        return self._fits[s]

    def _height(self, s: float) -> float:
        fit = self._fit(s)
        return fit.value if fit.converged else -np.inf

    def _neighbours(self) -> tuple[float, float, float]:
        """Two shapes near the best, and its standard error over their distance."""
        best, end = self._best, self._axis.end
        step = min(0.01, max(best, 1e-3))
        low, middle, high = np.clip(best - step, 0, end - 2 * step) + step * np.arange(3)
        if 0 < best < end:
            bend = (2 * self._height(middle) - self._height(low) - self._height(high)) / step**2
            return low, high, (bend**-0.5 if bend > 0 else np.nan) / (2 * step)
        # At an end of the range, the error is what makes a Wald interval as long as the profile's.
        critical = critical_value(0.05)
        reach = profile_limit(
            self._root_drop, best, 0.2 if best == 0 else -0.2, critical, end - best
        )
        return low, high, abs(reach - best) / critical / (2 * step)

    def _root_drop(self, s: float) -> float:
        return float(np.sqrt(2 * np.clip(self._height(self._best) - self._height(s), 0, 1e6)))

    def _results(self) -> Results:
        """By the partitioned inverse, the covariance gains the estimates' drift with the shape."""
        shape = LinkShape("The data do not determine the shape: every link fits equally well.")
        if not self._is_flat:
            low, high, rate = self._neighbours()
            drift = (self._fit(high).theta - self._fit(low).theta) * rate
            note = f"Errors allow for the estimated {self._axis.name}."
            shape = LinkShape(note, drift, [self._link(low), self._link(high)], rate)
        self._note, model = shape.note, self._model.clone(link=self._link(self._best))
        return model.results_class.of(
            model, replace(self._fit(self._best), shape=shape), Covariance()
        )
