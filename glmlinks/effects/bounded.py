"""Predictions under the log and identity links, whose formula can leave [0, 1]."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glmlinks.effects.predictor import Indices, Predictor, Target, at_limit
from glmlinks.numerics.jet import Jet

OUTSIDE = "A prediction is NaN where the link's formula leaves [0, 1], beyond the rows of the fit."
_FOLLOWS = "Effects and averages follow the link's formula, even where it leaves [0, 1]."


class BoundedPredictor(Predictor):
    """Effects and averages follow the formula, so that they agree with the coefficients."""

    def targets(self, which: Any, given: Mapping[str, Any] | None) -> list[Target]:
        """See `Predictor.targets`."""
        (target,), (link,) = super().targets(which, given), self.family.links
        if which == "linear":
            return [target]

        def margin(indices: Indices) -> Jet:
            index = indices.linear[0]
            return at_limit(replace(index, value=link.snapped(index.value)), indices.sides[0])

        def chance(indices: Indices) -> Jet:
            value = margin(indices).exp() if link.name == "log" else margin(indices)
            return value if target.link else 1 - value

        own = replace(target, function=chance, is_log=False, margin=margin, is_bounded=True)
        return [own]

    def caveats(self, which: Any) -> list[str]:
        """See `Predictor.caveats`."""
        return [] if which == "linear" else [_FOLLOWS]
