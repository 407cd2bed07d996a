"""Performance on new data, estimated by repeating the whole fit in bootstrap samples."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from glmlinks.data.messages import check_count, warn
from glmlinks.diagnostics import goodness
from glmlinks.effects.fitted_values import scored
from glmlinks.fitting.problem import Problem
from glmlinks.fitting.search import Controls
from glmlinks.fitting.separation import SeparationError
from glmlinks.inference import calibration
from glmlinks.inference.calibration import Recalibration
from glmlinks.inference.classification import Scored
from glmlinks.inference.fitted import Inference
from glmlinks.inference.refits import reweighted
from glmlinks.inference.resampling import Urn
from glmlinks.inference.summary import Section, Summarized, Summary
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import parallel_map, serial_blas
from glmlinks.numerics.progress import progress_bar


class Validation(Summarized):
    """Measures of performance, less their optimism.

    Attributes
    ----------
    auc, brier, intercept, slope : float
        The corrected values.
    notes : list of str
    """

    def __init__(self, name: str, apparent: Array, gaps: Array, notes: list[str]) -> None:
        self._name, self.notes = name, notes
        optimism = pd.DataFrame(gaps, columns=["auc", *calibration.NAMES])
        self._frame = pd.DataFrame({"apparent": apparent, "optimism": optimism.mean()}).assign(
            corrected=lambda frame: frame["apparent"] - frame["optimism"], mcse=optimism.sem()
        )
        self.auc, self.brier, self.intercept, self.slope = self._frame["corrected"].tolist()

    def summary_frame(self) -> pd.DataFrame:
        """The columns ``apparent``, ``optimism``, ``corrected``, and its Monte Carlo ``mcse``."""
        return self._frame.copy()

    def summary(self) -> Summary:
        """A printable table."""
        section = Section.of_frame(self._frame.round(4) + 0.0)
        return Summary(f"Bootstrap validation for {self._name}", [section], self.notes)


@serial_blas
def validate(
    inference: Inference, outcome: str | None, reps: int, seed: Any, progress: bool
) -> Validation:
    """Efron's optimism: how much better each refit does on its own sample than on the data."""
    _check(inference, reps)
    fit, own = inference.fit, goodness.score_of(inference, outcome, None)
    dataset = inference.covariance.labelled(inference.dataset)
    urn, entropy = Urn(dataset), int(np.random.default_rng(seed).integers(2**63))

    def gap(number: int) -> Array | None:
        weights = urn.weights(entropy, number, dataset.sample)
        drawn = weights / (1.0 if dataset.sample.sampling is None else dataset.sample.sampling)
        try:
            learned = dataset.with_knots_from(drawn)
            rows = reweighted(lambda _: weights, fit.estimator.is_penalised, learned.sample)
            problem = Problem.of(replace(learned, rows=rows), fit.problem.family)
            refit = fit.estimator.fit(problem, Controls(tol=1e-5))
        except SeparationError:
            return None
        (tested,) = (x for x in scored(refit, learned.sample) if x.name == own.name)
        if not refit.converged or np.isnan(tested.probability[tested.trials > 0]).any():
            return None
        return _measures(tested.with_sampling(weights)) - _measures(tested)

    gaps = []
    with progress_bar("Validation", "fits", reps, progress) as bar:
        for found in parallel_map(gap, range(reps)):
            gaps += [] if found is None else [found]
            bar.update()
    notes = [f"The whole fit was repeated in {reps:,} bootstrap samples of the independent units."]
    if len(gaps) < reps:
        notes.append(
            f"{reps - len(gaps):,} of them lacked a level, were separated or did not converge, and "
            "are left out. So the optimism may be too small. Penalise, or merge rare levels."
        )
        warn(notes[-1], ConvergenceWarning)
    kept = np.reshape(gaps if len(gaps) > reps / 2 else [], (-1, 4))
    return Validation(own.name, _measures(own), kept, notes)


def _measures(own: Scored) -> Array:
    return np.append(own.auc, Recalibration(own).measures())


def _check(inference: Inference, reps: Any) -> None:
    check_count("reps", reps, 2)
    fit, dataset = inference.fit, inference.dataset
    dataset.require_in_memory("Validation")
    dataset.require_no_absorbed("Validation", "a new unit has no effect to predict from")
    goodness.require_fitted_risks(inference)
    if fit.problem.family.no_sandwich:
        raise ValueError(fit.problem.family.no_sandwich)
    if len(inference.covariance.ways) > 1 or (
        dataset.spec.survey and dataset.spec.survey.replicates
    ):
        raise ValueError(
            "Validation resamples units. Name one way of clusters, or a survey's PSUs."
        )
    if fit.shape is not None:
        raise ValueError("Validation would not estimate the link's shape again. Fit that link.")
