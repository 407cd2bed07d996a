"""The names in saved files, each beside the name that the code has for it today.

The keys are the file format, and never change: after a rename in the code, change only the value.
A new field also needs an entry in `ADDED`, which says what it was before it was stored.
The names of a fit and of its covariance are in `fits`, and each `remembered` value names its own.
"""

from typing import Any

from glmlinks import links
from glmlinks.data.absorbed import Absorbed
from glmlinks.data.formula.design import Design, Part
from glmlinks.data.formula.expressions import Expression
from glmlinks.data.formula.factors import Factor
from glmlinks.data.groupings import GroupingFactor
from glmlinks.data.random_terms import RandomEffects, RandomTerm
from glmlinks.data.response import Outcome
from glmlinks.data.specification import Equation, Specification
from glmlinks.data.survey import SurveyDesign
from glmlinks.fitting.fixed_effects import FixedEffects
from glmlinks.numerics.cone import Cone

FORMAT = 2


def _fields(*unchanged: str, **renamed: str) -> dict[str, str]:
    return {name: name for name in unchanged} | renamed


#: Each kind of record: its class, and the attribute behind each stored field.
RECORDS: dict[str, tuple[Any, dict[str, str]]] = {
    "expression": (
        Expression,
        _fields(
            "name",
            "variables",
            "code",
            "namespace",
            "orders",
            "is_rowwise",
            "keeps_types",
            "witness",
        ),
    ),
    "factor": (Factor, _fields("expression", "levels", "width", "is_rowwise", "is_indicator")),
    "part": (Part, _fields("term", "factors", "contrasts", "start", "stop", "place")),
    "design": (
        Design,
        _fields("parts", "all_names", "kept", "aliases", "basis", "is_rotated", "constant"),
    ),
    "outcome": (Outcome, _fields("name", "sources", "form", "failure", "success")),
    "equation": (Equation, _fields("name", "outcome", "design", "offset")),
    "specification": (
        Specification,
        _fields(
            "outcomes",
            "equations",
            "formula",
            "option_columns",
            "is_labelled",
            "outcome_levels",
            "survey",
            "absorbed",
            "random",
            observed="observation",
        ),
    ),
    "survey": (
        SurveyDesign,
        _fields("strata", "psus", "fractions", "replicates", "replicate_scale"),
    ),
    "absorbed": (Absorbed, _fields("factors", "sets_aside", "aliases")),
    "grouping": (GroupingFactor, _fields("variables", "categories", "cells", "is_nested")),
    "fixed effects": (
        FixedEffects,
        _fields(
            "values",
            "rank",
            "set_aside",
            "constant",
            "direction",
            "probe",
            "cone",
            "cancelling",
            "uncorrected",
            "strain",
        ),
    ),
    "random effects": (RandomEffects, _fields("terms", "is_nested")),
    "random term": (RandomTerm, _fields("grouping", "designs", "blocks", "moments", "levels")),
    "cone": (Cone, _fields("null", "generators")),
}

#: For each kind of record, the fields that earlier formats lack, with the value that they had.
ADDED: dict[str, dict[str, Any]] = {
    "expression": {"is_rowwise": True, "keeps_types": False, "witness": None},
    "part": {"place": 0},
    "specification": {"survey": None, "absorbed": None, "random": None},
}

#: Each link: its class, and the attributes that are its arguments.
LINKS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "logit": (links.Logit, ("scale",)),
    "probit": (links.Probit, ()),
    "log": (links.Log, ()),
    "identity": (links.Identity, ()),
    "cauchit": (links.Cauchit, ()),
    "cloglog": (links.CLogLog, ()),
    "loglog": (links.LogLog, ()),
    "t": (links.StudentT, ("df",)),
    "aranda-ordaz": (links.ArandaOrdaz, ("alpha",)),
    "distribution": (links.FromDistribution, ("dbn",)),
}
