"""The modes of a posterior, from which its samplers start."""

import numpy as np
from scipy import special

from glmlinks.bayes.density import Density
from glmlinks.bayes.proposals import Modes
from glmlinks.fitting.maxima import distinct
from glmlinks.fitting.search import Controls
from glmlinks.fitting.starts import from_logits, without_slopes
from glmlinks.numerics.linalg import inverse_root

_CONTROLS = Controls(tol=1e-3, maxiter=100)
#: A narrow mode can hold far more than its curvature suggests, so even slight ones are kept.
_LEAST_SHARE, _MOST_MODES = 1e-6, 8


def find_modes(density: Density) -> Modes:
    """Those that hold any mass, by the search that a fit makes for its maxima."""
    landscape = density.landscape()
    starts = without_slopes(landscape.problem)
    if not landscape.is_concave:
        # A prior with heavy tails can have one mode of its own, and one where the data are.
        starts += from_logits(landscape.problem)[:1]
    peaks = distinct(landscape.climb(start, _CONTROLS) for start in starts)
    maxima = [peak.maximum for peak in landscape.explore(peaks, _CONTROLS)]
    if not np.isfinite(maxima[0].hessian).all():
        raise ValueError(
            "The posterior density is not finite at the start. Check the prior and the offset."
        )
    roots = np.array([inverse_root(maximum.hessian) for maximum in maxima])
    shares = special.softmax([maximum.value for maximum in maxima] + np.linalg.slogdet(roots)[1])
    kept = np.argsort(-shares)[: min(np.sum(shares > _LEAST_SHARE), _MOST_MODES)]
    centres = np.array([maxima[k].point for k in kept])
    return Modes(shares[kept] / shares[kept].sum(), centres, (roots @ roots.mT)[kept])
