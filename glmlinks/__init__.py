"""Binary and binomial regression with any link, for one outcome or several."""

__version__ = "0.1.0"

from glmlinks import datasets, links
from glmlinks.models.beta_binomial import BetaBinomialModel
from glmlinks.models.binomial import BinomialModel, logit, probit
from glmlinks.models.bivariate import BivariateModel, biprobit
from glmlinks.models.detection import detect_separation
from glmlinks.models.heteroskedastic import HeteroskedasticModel
from glmlinks.models.linear import LinearProbabilityModel
from glmlinks.models.multivariate import MultivariateProbit
from glmlinks.models.random_intercept import RandomInterceptModel
from glmlinks.models.results import Results
from glmlinks.models.separation import SeparationError, SeparationWarning

__all__ = [
    "BetaBinomialModel",
    "BinomialModel",
    "BivariateModel",
    "HeteroskedasticModel",
    "LinearProbabilityModel",
    "MultivariateProbit",
    "RandomInterceptModel",
    "Results",
    "SeparationError",
    "SeparationWarning",
    "biprobit",
    "datasets",
    "detect_separation",
    "links",
    "logit",
    "probit",
]
