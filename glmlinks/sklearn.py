"""A scikit-learn classifier. It needs the extra ``glmlinks[sklearn]``."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
from statsmodels.tools.sm_exceptions import CollinearityWarning

from glmlinks.data.messages import warn
from glmlinks.fitting import separation
from glmlinks.models.binomial import BinomialModel
from glmlinks.numerics import Array


class BinaryClassifier(ClassifierMixin, BaseEstimator):
    """Binary regression under any link, for scikit-learn's pipelines and searches.

    Parameters
    ----------
    link : str or Link
        As for `glmlinks.BinomialModel`.
    penalty : {"firth", "jeffreys", "cauchy", "ridge"}, optional
        As in ``fit_regularized``. By default none; but separated data have no finite estimates
        without one, and get "cauchy" with a warning.
    alpha : float
        The strength of "ridge".
    fit_intercept : bool

    Attributes
    ----------
    classes_, coef_, intercept_ : ndarray
        As in scikit-learn. A column that is constant or repeats others has a coefficient of zero.
    results_ : glmlinks.Results
        The fit, with its errors, tests and effects.

    Examples
    --------
    >>> import glmlinks as gl
    >>> from glmlinks.sklearn import BinaryClassifier
    >>> pima = gl.datasets.load("pima")
    >>> classifier = BinaryClassifier("probit").fit(pima.drop(columns="type"), pima["type"])
    """

    def __init__(
        self,
        link: Any = "logit",
        penalty: str | None = None,
        alpha: float = 1.0,
        fit_intercept: bool = True,
    ) -> None:
        self.link, self.penalty, self.alpha, self.fit_intercept = (
            link,
            penalty,
            alpha,
            fit_intercept,
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y : array_like
        sample_weight : array_like, optional
            Whole numbers are frequencies, and others sampling weights.
        """
        matrix, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        if type_of_target(labels) != "binary":
            raise ValueError("Only binary classification is supported.")
        weights = _check_sample_weight(sample_weight, matrix, ensure_non_negative=True)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(np.unique(codes[weights > 0])) < 2:
            raise ValueError("The rows that have a weight hold only one class.")
        kind = "sampling_weights" if (weights % 1).any() else "freq_weights"
        design = np.column_stack([np.ones((len(matrix), int(self.fit_intercept))), matrix])
        options: Any = {} if sample_weight is None else {kind: weights}
        with warnings.catch_warnings(action="ignore", category=CollinearityWarning):
            model = BinomialModel(codes, design, link=self.link, **options)
        penalty = self.penalty
        if penalty is None and separation.cones(model.problem):
            penalty = "cauchy"
            warn(
                "The data are separated, so penalty='cauchy' is used.", separation.SeparationWarning
            )
        alpha = self.alpha if penalty == "ridge" else None
        self.results_ = (
            model.fit() if penalty is None else model.fit_regularized(penalty, alpha=alpha)
        )
        params = np.zeros(design.shape[1])
        params[model.spec.equations[0].design.kept] = self.results_.params
        self.intercept_ = params[:1] * self.fit_intercept
        self.coef_ = params[None, int(self.fit_intercept) :]
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """The index of `X`, less that at which both classes are equally likely."""
        return self._index(X) - self.results_.model.family.links[0](0.5)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class, for each row of `X`."""
        index, (link,) = self._index(X), self.results_.model.family.links
        chance = link.inverse(np.clip(index, *link.support))
        return np.column_stack([1 - chance, chance])

    def predict(self, X: ArrayLike) -> Array:
        """The likelier class, for each row of `X`."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def _index(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_[0] + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
