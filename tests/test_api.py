"""The public calls can be discovered, and the modules depend on each other one way."""

import graphlib
import inspect
import re
import subprocess
import sys

import grimp
import pytest

import glmlinks as gl

MODELS = [getattr(gl, name) for name in gl.__all__ if name.endswith(("Model", "Probit", "Logit"))]


def calls():
    owners = [*MODELS, gl.Results, gl.bayes.Posterior]
    found = [getattr(module, name) for module in (gl, gl.bayes) for name in module.__all__]
    for owner in owners:
        found += [getattr(owner, name) for name in dir(owner) if not name.startswith("_")]
    plumbing = ("restore", "from_state", "of", "initialize", "t_test_pairwise", "Posterior")
    return {
        call.__qualname__: call
        for call in found
        if callable(call) and call.__module__.startswith("glmlinks")
        if call.__name__ not in plumbing
        and not call.__name__.endswith(("Error", "Warning", "Results"))
    }


def test_every_public_call_documents_its_parameters():
    missing = [
        f"{name}: {parameter.name}"
        for name, call in calls().items()
        for parameter in inspect.signature(call).parameters.values()
        if parameter.name != "self" and parameter.kind is not parameter.VAR_KEYWORD
        if not re.search(rf"\b{parameter.name}\b", inspect.getdoc(call))
    ]
    assert not missing, "\n".join(missing)


@pytest.mark.parametrize("model", MODELS)
def test_a_formula_takes_the_options_of_the_constructor(model):
    own, by_formula = (set(inspect.signature(f).parameters) for f in (model, model.from_formula))
    assert {"offset", "freq_weights", "missing", "subset"} <= own
    assert own - by_formula <= {"endog", "exog", "exog_scale"}


def test_there_is_no_ring_of_imports():
    graph = grimp.build_graph("glmlinks", cache_dir=None)  # with those for typing and lazy ones
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_a_fit_loads_neither_plots_nor_optional_packages():
    code = """
import sys
import glmlinks as gl

str(gl.logit("type ~ .", gl.datasets.load("pima")).fit().summary())
assert not {"arviz", "arviz_stats", "dask", "matplotlib", "sklearn"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
