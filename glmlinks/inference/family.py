"""The path under which the manual of 0.1.0 imports `Family`."""

from glmlinks.fitting.family import Family

__all__ = ["Family"]
