"""The data that a model takes, and the check of a formula's outcomes against that."""

from dataclasses import dataclass, field, replace
from typing import Any

from glmlinks.data.messages import listing
from glmlinks.data.observation import Observation
from glmlinks.data.sources import Source


@dataclass(frozen=True)
class Layout:
    """The data that a model takes.

    Attributes
    ----------
    model : str
        Its name, for messages.
    fewest, most : int
        How many outcomes.
    keywords : tuple of str
        Its own options, for suggesting one.
    takes_counts, is_recursive : bool
        Whether a response may be counts, and whether one outcome may explain another.
    observation : Observation
        How its outcomes show in the data.
    scale : str or array_like, optional
        The formula or matrix of an equation for the scale.
    has_link : bool
        Whether an absorbed level without variation has an infinite effect.
    has_random_terms, takes_shares : bool
    """

    model: str
    fewest: int = 1
    most: int = 1
    keywords: tuple[str, ...] = ()
    takes_counts: bool = True
    is_recursive: bool = False
    observation: Observation = field(default_factory=Observation)
    scale: Any = None
    has_link: bool = True
    has_random_terms: bool = False
    takes_shares: bool = False


def check_outcomes(source: Source, layout: Layout, has_trials: bool) -> Source:
    """The source, if the model takes such outcomes."""
    names = source.names
    has_counts = has_trials or any(len(parts) == 2 for _, parts in source.responses)
    if has_counts and (len(names) > 1 or not layout.takes_counts):
        raise ValueError(
            f"Here {layout.model} takes binary outcomes, written y1 + y2, and not counts. For a "
            "table of counts, give a row per pattern and its count as freq_weights=."
        )
    if len(names) > 1 and layout.most == 1:
        raise ValueError(
            f"{layout.model} takes one outcome, but got {listing(names)}: '+' on the left means "
            "several outcomes. For counts write cbind(successes, failures); for a sum, I(a + b); "
            "for a joint model, use BivariateModel."
        )
    if not layout.fewest <= len(names) <= layout.most:
        span = f"{layout.fewest} to {layout.most}" if layout.fewest < layout.most else layout.most
        raise ValueError(
            f"{layout.model} takes {span} outcomes, as in 'y1 + y2 ~ x', not {len(names)}."
        )
    names = layout.observation.outcome_names(names)
    if len(set(names)) < len(names):
        raise ValueError(f"The outcomes {listing(names)} repeat a name. Give each one formula.")
    renamed = [(name, parts) for name, (_, parts) in zip(names, source.responses, strict=True)]
    source = replace(source, responses=renamed)
    _check_endogeneity(source, layout)
    return source


def _check_endogeneity(source: Source, layout: Layout) -> None:
    causes = []
    for j, (name, (response, *failures)) in enumerate(source.responses):
        for k in range(len(source.sides)):
            factors = source.expressions(k)
            is_own = k == j or k >= len(source.responses)
            alike = [e for e in factors if e.variables == response.variables]
            is_factor = any(e.code == response.code for e in alike)
            is_read = any(set(response.variables) <= set(e.variables) for e in factors)
            # A computed outcome, such as I(x > z), may share columns with its own regressors.
            may_share = is_own and response.code
            if failures or not (is_factor or (is_read and not may_share)):
                continue
            if is_own:
                raise ValueError(f"The outcome {name} is also on its own right-hand side.")
            if not layout.is_recursive:
                raise ValueError(
                    f"The outcome {name} explains another outcome. Only BivariateModel with "
                    "observed='both' allows that."
                )
            if response.code:
                raise ValueError(
                    f"The outcome {name} is an expression and explains the other outcome. "
                    "Compute it as a column, and use that column in both formulas."
                )
            causes.append(name)
    if len(causes) > 1:
        raise ValueError(
            f"{causes[0]} and {causes[1]} each explain the other, so the four probabilities would "
            "not add up to one. Keep only one of them on a right-hand side."
        )
