"""Posteriors for every likelihood model, with DIC, LOO and Bayes factors."""

from glmlinks.bayes.comparison import compare
from glmlinks.bayes.posterior import Posterior
from glmlinks.bayes.priors import Prior
from glmlinks.bayes.sampling import sample

__all__ = ["Posterior", "Prior", "compare", "sample"]
