"""Binary and binomial regression with any link, for one outcome or several."""

__version__ = "0.2.0"

from glmlinks import bayes, datasets, links
from glmlinks.comparison.criteria import compare, lrtest
from glmlinks.comparison.links import compare_links
from glmlinks.comparison.pooling import pool
from glmlinks.comparison.shape import profile_link
from glmlinks.comparison.side_by_side import table
from glmlinks.fitting.separation import SeparationError, SeparationWarning
from glmlinks.models.beta_binomial import BetaBinomialModel
from glmlinks.models.binomial import BinomialModel, logit, probit
from glmlinks.models.bivariate import BivariateModel, biprobit
from glmlinks.models.conditional import ConditionalLogit, clogit
from glmlinks.models.detection import detect_separation
from glmlinks.models.fractional import FractionalModel
from glmlinks.models.heteroskedastic import HeteroskedasticModel
from glmlinks.models.iv_probit import IVProbit, ivprobit
from glmlinks.models.linear import LinearProbabilityModel
from glmlinks.models.mixed.model import MixedModel
from glmlinks.models.multivariate import MultivariateProbit
from glmlinks.models.random_intercept import RandomInterceptModel
from glmlinks.results import Results
from glmlinks.storage.codec import restore

load = Results.load

__all__ = [
    "BetaBinomialModel",
    "BinomialModel",
    "BivariateModel",
    "ConditionalLogit",
    "FractionalModel",
    "HeteroskedasticModel",
    "IVProbit",
    "LinearProbabilityModel",
    "MixedModel",
    "MultivariateProbit",
    "RandomInterceptModel",
    "Results",
    "SeparationError",
    "SeparationWarning",
    "bayes",
    "biprobit",
    "clogit",
    "compare",
    "compare_links",
    "datasets",
    "detect_separation",
    "ivprobit",
    "links",
    "load",
    "logit",
    "lrtest",
    "pool",
    "probit",
    "profile_link",
    "restore",
    "table",
]
