"""The results of a fit. Each module adds one kind of method to the core."""

from glmlinks.models.results.diagnostics import Diagnostics
from glmlinks.models.results.presentation import Presentation


class Results(Presentation, Diagnostics, stored_as="results"):
    """The results of any model's ``fit`` or ``fit_regularized``.

    Values are pandas objects, unless the model was built from NumPy arrays.

    Attributes
    ----------
    model : Model
    params, bse, tvalues, pvalues
        ``rho``, ``theta`` and ``sigma`` are on their natural scale. Under separation a
        coefficient is inf or -inf, or NaN if even its sign is open, and its error is NaN.
    llf, llnull, llr, llr_pvalue, aic, bic, deviance, prsquared : float
    nobs, df_model, df_resid : int
    converged : bool
    fittedvalues, resid_response, resid_pearson, resid_dev
        A column per outcome, if there are several.
    """
