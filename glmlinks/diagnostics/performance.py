"""How well a fit or a posterior predicts."""

from typing import Any

from glmlinks.diagnostics import goodness
from glmlinks.inference.calibration import Calibration
from glmlinks.inference.classification import Confusion
from glmlinks.inference.fitted import Inference
from glmlinks.inference.roc import Roc


class Performance:
    """The checks of predictions that fits and posteriors share."""

    inference: Inference

    def pred_table(
        self, threshold: float = 0.5, data: Any = None, *, outcome: str | None = None
    ) -> Confusion:
        """The confusion matrix: ``[i, j]`` counts those observed as i and predicted as j.

        It is an array that prints with its labels, and has a ``summary_frame()``.

        Parameters
        ----------
        threshold : float
            A success is predicted where its probability exceeds this. Weights count.
        data : optional
            Held-out data; for a model built from arrays, a pair ``(endog, exog)``.
        outcome : str, optional
            The one to judge, if the model has several.
        """
        own = goodness.score_of(self.inference, outcome, data)
        outcomes = self.inference.dataset.spec.outcomes
        table = own.confusion(threshold).view(Confusion)
        coding = next((x for x in outcomes if x.name == own.name), outcomes[0])
        is_binary = coding.form == "binary"
        table.labels = (
            (str(coding.failure), str(coding.success)) if is_binary else ("failure", "success")
        )
        return table

    def roc(self, data: Any = None, *, outcome: str | None = None) -> Roc:
        """The ROC curve, with its area `Roc.auc` and the accuracy at every cutoff.

        Parameters
        ----------
        data, outcome
            As in `pred_table`.
        """
        return Roc(goodness.score_of(self.inference, outcome, data))

    def calibration(self, data: Any = None, *, outcome: str | None = None) -> Calibration:
        """The Brier score and the calibration intercept and slope, with a smooth curve to plot.

        Parameters
        ----------
        data, outcome
            As in `pred_table`.

        Returns
        -------
        Calibration

        Examples
        --------
        >>> import glmlinks as gl
        >>> pima = gl.datasets.load("pima")
        >>> results = gl.logit("type ~ glu + bmi", pima[:100]).fit()
        >>> slope = results.calibration(pima[100:]).slope
        """
        goodness.require_fitted_risks(self.inference)
        return Calibration(goodness.score_of(self.inference, outcome, data), data is not None)

    def plot_calibration(
        self, groups: int = 10, data: Any = None, *, outcome: str | None = None, ax: Any = None
    ) -> Any:
        """Plot observed shares against predicted ones, with a smooth curve; return the figure.

        Parameters
        ----------
        groups : int
            Of similar probability. Ties stay in one group.
        data, outcome
            As in `pred_table`.
        ax : matplotlib Axes, optional
        """
        return self.calibration(data, outcome=outcome).plot(ax, groups=groups)
