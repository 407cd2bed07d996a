"""Public data sets for the examples. They keep their own licences: see `describe`."""

import tomllib
from importlib import resources
from typing import Any

import pandas as pd

from glmlinks.data.messages import suggestion

__all__ = ["describe", "load", "names"]

_FILES = resources.files(__name__)


def names() -> list[str]:
    """The names that `load` takes."""
    return list(_catalogue())


def load(name: str) -> pd.DataFrame:
    """Read a data set.

    Parameters
    ----------
    name : str
        One of `names`.

    Returns
    -------
    DataFrame
        A fresh copy. ``"hahn_soyer"`` has a row per pattern, with its ``count``.
    """
    _entry(name)
    with (_FILES / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, keep_default_na=False, na_values=["NA", ""])


def describe(name: str) -> str:
    """A data set's subject, source and licence, and the meanings of its columns."""
    entry = _entry(name)
    columns = "\n".join(f"  {column}: {meaning}" for column, meaning in entry["columns"].items())
    terms = f"Source: {entry['source']}\nLicence: {entry['licence']}"
    return f"{entry['about']}\n\n{terms}\n\nColumns:\n{columns}"


def _catalogue() -> dict[str, Any]:
    return tomllib.loads((_FILES / "catalogue.toml").read_text(encoding="utf-8"))


def _entry(name: str) -> dict[str, Any]:
    catalogue = _catalogue()
    if name not in catalogue:
        raise ValueError(f"There is no data set {name!r}. {suggestion(name, catalogue)}")
    return catalogue[name]
