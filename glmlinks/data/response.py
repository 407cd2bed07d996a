"""Response coding: which level is the success, and how counts are given."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmlinks.data.formula.expressions import Expression, values_of
from glmlinks.data.formula.learning import learned
from glmlinks.data.messages import listing, plain
from glmlinks.data.reading import columns as cols
from glmlinks.data.reading.records import Question, Records, whole_numbers
from glmlinks.data.reading.spelling import fold, tidy
from glmlinks.numerics import Array
from glmlinks.numerics.parallel import add

_WORDS: dict[Any, int] = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "success"], 1),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", "failure"], 0),
}
_MOST_LEVELS = 50
_CODE = re.compile(r"[\[(]?(-?\d+)[\]).:=]\s*(?=[^\W\d])|(-?\d+)\s+[-=]\s+(?=[^\W\d])")
_DENIAL = re.compile(
    r"\b(no|not|non|none|never|without|false|absent|negative|controls?|fail\w*|cannot)\b|n['\u2019]t\b"
)


@dataclass(frozen=True)
class Outcome:
    """One outcome and its coding.

    Attributes
    ----------
    name : str
    sources : tuple of Expression
        The response, or the successes and the failures.
    form : {"binary", "cbind", "counts", "proportions", "share"}
        Counts and proportions go with ``trials=``.
    failure, success
        The two labels of a binary outcome.
    """

    name: str
    sources: tuple[Expression, ...]
    form: str = "binary"
    failure: Any = 0
    success: Any = 1

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""
        return [name for source in self.sources for name in source.variables]

    @property
    def event(self) -> str:
        """The success, in words."""
        return f"{self.name} = {self.success}" if self.form == "binary" else self.sources[0].name

    def counts(self, records: Records) -> tuple[Array, Array]:
        """Each row's successes and failures; both zero where the outcome was not observed."""
        if self.form == "binary":
            successes = self.indicator(_response(self.sources[0], records))
            absent = records.incomplete(self.variables)
            if absent is None:
                return successes, 1 - successes
            return np.where(absent, 0.0, successes), np.where(absent, 0.0, 1 - successes)
        first, *second = (cols.numbers(s.name, _response(s, records)) for s in self.sources)
        if self.form == "share":
            return _shares(self.name, first), 1 - np.clip(first, 0, 1)
        if second:
            remedy = " Check that the successes do not exceed the trials."
            return (
                whole_numbers(self.sources[0].name, first),
                whole_numbers(self.sources[1].name, second[0], remedy),
            )
        trials = records.options["trials"]
        if self.form == "proportions":
            first = _successes_of_proportions(self.name, first, trials)
        successes = whole_numbers(self.name, first)
        if (excess := successes > trials).any():
            raise ValueError(
                f"{self.name} has more successes than trials in {excess.sum()} row(s), such as "
                f"{successes[excess][0]:g} of {trials[excess][0]:g}. Correct them, or check that "
                "trials= counts successes and failures together."
            )
        return successes, trials - successes

    def code(self, label: Any) -> int:
        """1 or 0, from one of the two labels or else from those numbers."""
        key = _key(label)
        code = {0: 0, 1: 1, _key(self.failure): 0, _key(self.success): 1}.get(key)
        if code is None:
            raise ValueError(f"{self.name} is {self.success!r} or {self.failure!r}, not {label!r}.")
        return code

    def shown(self, code: int) -> Any:
        """1 or 0 itself, unless that could be mistaken for the other label."""
        label = self.success if code else self.failure
        return code if _key(label) == code else label

    def indicator(self, values: cols.Column) -> Array:
        """1 for a success and 0 for a failure."""
        if cols.is_number(values, "biuf") and (self.failure, self.success) == (0, 1):
            numbers = values.astype(float, copy=False)
            if _is_zero_or_one(numbers):
                return numbers
        values = cols.categorical(values)
        coding = {_key(self.failure): 0.0, _key(self.success): 1.0}
        coded = np.array([coding.get(_key(x), np.nan) for x in values.categories] + [0.0])
        result = coded[values.codes]
        if np.isnan(result).any():
            raise ValueError(
                f"{self.name} holds {plain(values[np.argmax(np.isnan(result))])!r}, but its "
                f"levels in the fit were {self.failure!r} and {self.success!r}."
            )
        return result


def learn_outcome(
    name: str, sources: tuple[Expression, ...], records: Records, success: Any, has_trials: bool
) -> Outcome:
    """Decide how a response is coded, or say why that cannot be decided."""
    outcome = Outcome(name, tuple(learned(sources, records)))
    source = outcome.sources[0]
    if len(sources) == 2 or has_trials:
        if success is not None:
            raise ValueError("success= names a level of a binary outcome; counts have none.")
        if len(sources) == 2 and has_trials:
            raise ValueError("Give either cbind(successes, failures) or trials=, not both.")
        return replace(outcome, form="cbind" if len(sources) == 2 else _form(source, records))

    ((found, order),) = records.ask([levels_question(source)])
    levels = {_key(level): tidy(level) for level in reversed(found)}
    shown = listing(sorted(levels.values(), key=cols.sort_key))
    if len(levels) == 1:
        return _without_variation(outcome, found[0], success)
    if len(levels) > 2 and all(isinstance(x, int | float) and 0 <= x <= 1 for x in found):
        raise ValueError(
            f"{name} holds shares, such as {shown}. Use FractionalModel. Only if they are shares "
            "of a known number of independent trials, pass that as trials=."
        )
    if len(levels) != 2:
        raise ValueError(
            f"{name} must have two values, but has {shown}. Recode it, or model one event, as in "
            f"I({source.name} == {levels[_key(found[-1])]!r}). For counts or proportions, write "
            "cbind(successes, failures) or pass trials=; for shares, use FractionalModel."
        )
    if success is not None:
        key = _key(success)
    elif set(levels) == {0, 1}:
        key = 1
    else:
        ordered = [level for level in order if _key(level) in levels]
        if len(ordered) != 2 or not _rises(*ordered):
            example = ordered[0] if len(ordered) == 2 else levels[_key(found[-1])]
            raise ValueError(
                f"{name} has the values {shown}. Say which one to model, for example with "
                f"success={example!r}."
            )
        key = _key(ordered[1])
    if key not in levels:
        raise ValueError(f"success={success!r} is not a value of {name}, which has {shown}.")
    modelled = levels.pop(key)
    return replace(outcome, success=modelled, failure=levels.popitem()[1])


def learn_share(name: str, sources: tuple[Expression, ...], records: Records) -> Outcome:
    """An outcome that is a share, of no known number of trials."""
    return Outcome(name, tuple(learned(sources, records)), "share")


def _shares(name: str, values: Array) -> Array:
    if len(wrong := values[np.abs(values - 0.5) > 0.5 + 1e-7]):
        raise ValueError(
            f"{name} must lie in [0, 1], but holds {wrong[0]:g}. For percentages, write "
            f"I({name} / 100); a code for a missing value must be NaN."
        )
    return np.clip(values, 0, 1)


def _without_variation(outcome: Outcome, level: Any, success: Any) -> Outcome:
    """An outcome that is always 0, no or yes, which a penalty or a prior can still fit."""
    key = _key(level)
    # A column of ones alone may be coded 1/2.
    is_ambiguous = str(level) in ("1", "1.0") and success is None
    if key not in (0, 1) or is_ambiguous or (success is not None and _key(success) != 1):
        raise ValueError(
            f"{outcome.name} is {listing([level])} in every row used, so there is nothing to "
            "model. Check the subset and the rows lost to missing values. For a penalised fit "
            "to such data, code the outcome as 0/1 and pass success=1."
        )
    return outcome


def _rises(first: Any, last: Any) -> bool:
    """Whether ordered levels can be taken as low and high.

    Readers of Stata and SPSS files order value labels by their codes, which is no such order:
    surveys often code yes as 1 and no as 2.
    """
    if not (isinstance(first, str) and isinstance(last, str)):
        return True
    first, last = fold(first), fold(last)
    if code := _CODE.match(first):
        if int(code[1] or code[2]) != 0:
            return False
        first, last = _CODE.sub("", first), _CODE.sub("", last)
    if _DENIAL.search(first):
        return not _DENIAL.search(last)
    is_opposite = re.search(rf"\b(un|in|im|il|ir|dis|non|ab)-?{re.escape(first)}", last)
    return not (is_opposite or _DENIAL.search(last) or re.match(r"yes\b", first))


def _key(level: Any) -> Any:
    """1 or 0 for any spelling of yes or no; any other level regardless of case and spaces."""
    folded = fold(level)
    return _WORDS.get(folded, folded)


def _is_zero_or_one(numbers: Array) -> bool:
    return np.count_nonzero(numbers == 1) + np.count_nonzero(numbers == 0) == len(numbers)


def _response(source: Expression, records: Records) -> cols.Column:
    value = source.on(records)
    if not source.code:
        return value
    values, missing, _ = cols.clean(values_of(value))
    if missing is not None and records.incomplete(source.variables) is None:
        raise ValueError(
            f"{source.name} is undefined in {missing.sum()} row(s). Leave them out with subset=."
        )
    return values


def levels_question(source: Expression) -> Question:
    """That of a binary response's values."""
    return Question(_levels, source, _joined)


def _joined(ours: tuple[list[Any], ...], theirs: tuple[list[Any], ...]) -> tuple[list[Any], ...]:
    """The values of two pieces, and the fuller of their orders."""
    return ours[0] + theirs[0], max(ours[1], theirs[1], key=len)


def _levels(source: Expression, records: Records) -> tuple[list[Any], list[Any]]:
    """The distinct values, and all levels in their order if they have one."""
    values = _response(source, records)
    if (absent := records.incomplete(source.variables)) is not None:
        values = values[~absent]
    if cols.is_number(values, "biuf") and len(values) and _is_zero_or_one(values):
        ends = [values.min().item(), values.max().item()]
        return [end if values.dtype == bool else int(end) for end in ends], []
    values = cols.categorical(values)
    found = [plain(level) for level in cols.present_levels(values)[:_MOST_LEVELS]]
    return found, values.categories.tolist() if values.ordered else []


def _form(source: Expression, records: Records) -> str:
    def evidence(part: Records) -> Array:
        values = cols.numbers(source.name, _response(source, part))
        fractional = (values > 0) & (values < 1)
        ambiguous = (values == 1) & (part.options["trials"] > 1)
        return np.array([np.sum(values > 1), fractional.sum(), ambiguous.sum()])

    above_one, fractional, ambiguous = records.reduce(evidence, add)
    if ambiguous and not above_one and not fractional:
        name = source.name
        raise ValueError(
            f"{name} is always 0 or 1, so with trials= it could be a count or a proportion. For "
            f"counts, write cbind({name}, trials - {name}). If each row stands for that many "
            "identical outcomes, pass freq_weights= instead."
        )
    return "proportions" if fractional and not above_one else "counts"


def _successes_of_proportions(name: str, proportions: Array, trials: Array) -> Array:
    """Allows for proportions that were saved with two or more decimals."""
    rounded = (d for d in range(2, 7) if np.allclose(proportions.round(d), proportions, 0, 6e-8))
    slack = 0.5001 * 10.0 ** -next(rounded, 6)  # half a unit of the last decimal
    successes = np.round(proportions * trials)
    if (wrong := np.abs(successes - proportions * trials) > slack * trials).any():
        raise ValueError(
            f"The proportion {proportions[wrong][0]:g} in {name} is not a whole number of "
            f"successes out of {trials[wrong][0]:g} trials. Check the trials column."
        )
    # Rounding must not hide more successes than chance moves, or errors would be too small.
    is_rounded = (np.abs(successes - proportions * trials) > 1e-6 * trials).any()
    chance = np.sqrt(np.maximum(successes * (1 - proportions), 1))
    if is_rounded and (vague := slack * trials > chance).any():
        raise ValueError(
            f"{name} has too few decimals for its trials: {proportions[vague][0]:g} of "
            f"{trials[vague][0]:g} could be {slack * trials[vague][0]:.0f} successes more or less. "
            "Give the counts of successes, or more decimals."
        )
    return successes
