"""Data sets drawn from a posterior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmlinks.data.sample import Sample
from glmlinks.effects.fitted_values import one_row_each, simulated
from glmlinks.fitting.fit import Fit
from glmlinks.numerics import Array

#: Draws times rows: what a default keeps within, and what is refused.
USUAL_CELLS, _MOST_CELLS = 10**7, 3 * 10**8


@dataclass(frozen=True, eq=False)
class Replicates:
    """For each observed outcome, an array of draws by rows; and those rows, with their labels."""

    drawn: dict[str, Array]
    sample: Sample
    index: pd.Index

    @classmethod
    def of(cls, fit: Fit, draws: Array, seed: Any) -> Replicates:
        """One data set for each draw of the unbounded parameters."""
        dataset = fit.problem.dataset
        if len(draws) * dataset.sample.totals.nobs > _MOST_CELLS:
            raise ValueError(
                f"Draws times rows would be over {_MOST_CELLS:,}. Ask for fewer draws."
            )
        drawn, index = simulated(fit, draws, np.random.default_rng(seed))
        return cls(drawn, one_row_each(dataset)[0], index)

    def frame(self) -> pd.DataFrame:
        """A row for each draw."""
        frames = {name: pd.DataFrame(own, columns=self.index) for name, own in self.drawn.items()}
        whole = pd.concat(frames, axis=1) if len(frames) > 1 else next(iter(frames.values()))
        return whole.rename_axis("draw")

    @property
    def observed(self) -> dict[str, Array]:
        """The data in the same form."""
        found = {}
        for j, name in enumerate(self.drawn):
            won, is_seen = self.sample.successes[j], self.sample.trials(j) > 0
            found[name] = won.astype(int) if is_seen.all() else np.where(is_seen, won, np.nan)
        return found
