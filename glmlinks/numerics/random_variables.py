"""SciPy's random variables, such as ``stats.Normal()``, with the methods of a frozen one."""

import functools
import pickle
import re
from typing import Any, Self

import numpy as np
from scipy import stats

_FAMILY = re.compile(r"\b([A-Z]\w*)\(([^()]*)\)")
_SHARES = np.array([0.001, 0.1, 0.4, 0.7, 0.95])


class RandomVariable:
    """Wraps a random variable, and pickles as the text that makes it.

    SciPy's own pickles will not do: most of its variables have none, and that of
    ``Normal(mu=1, sigma=2)`` comes back as the standard normal.
    """

    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self.logpdf, self.logcdf, self.logsf = variable.logpdf, variable.logcdf, variable.logccdf
        self.ppf, self.var, self.support = variable.icdf, variable.variance, variable.support

    @classmethod
    def from_recipe(cls, recipe: str) -> Self:
        """The variable that a `recipe` makes."""
        return cls(eval(recipe, dict(vars(stats))))

    @functools.cached_property
    def recipe(self) -> str:
        """An expression in the public names of ``scipy.stats`` that gives the same variable."""
        try:
            recipe = _recipe(self.variable)
            np.testing.assert_allclose(self.from_recipe(recipe).ppf(_SHARES), self.ppf(_SHARES))
        except Exception as error:
            raise pickle.PicklingError(
                f"Cannot store the distribution {self}: it is not made of SciPy's own alone. "
                "Write the link as a subclass of glmlinks.links.Link, in a module."
            ) from error
        return recipe

    def __str__(self) -> str:
        return " ".join(str(self.variable).split())

    def __reduce__(self) -> Any:
        return self.from_recipe, (self.recipe,)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _recipe(variable: Any) -> str:
    if isinstance(variable, stats.Mixture):  # whose text has rounded weights
        components = ", ".join(map(_recipe, variable.components))
        return f"Mixture([{components}], weights={variable.weights.tolist()})"
    return _FAMILY.sub(_public_call, str(variable).replace("StandardNormal(", "Normal("))


def _public_call(call: re.Match[str]) -> str:
    """A family from ``make_distribution`` prints a name that ``scipy.stats`` does not have."""
    family, arguments = call.groups()
    if hasattr(stats, family):
        return call.group()
    shapes = dict.fromkeys(re.findall(r"(\w+)=", arguments), 1.0)
    for name, classic in vars(stats).items():
        if not isinstance(classic, stats.rv_continuous):
            continue
        if set(re.findall(r"\w+", classic.shapes or "")) != set(shapes):
            continue
        try:
            made = stats.make_distribution(classic)(**shapes)
        except NotImplementedError:
            continue
        if str(made).startswith(f"{family}("):
            return f"make_distribution({name})({arguments})"
    raise LookupError(family)
