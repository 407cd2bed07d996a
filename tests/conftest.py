import matplotlib
import pytest
from hypothesis import settings

import glmlinks as gl

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, max_examples=20, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def swiss():
    return gl.datasets.load("swiss_labor")


@pytest.fixture
def health():
    return gl.datasets.load("health_insurance")


@pytest.fixture
def murder():
    return gl.datasets.load("murder_rates")


@pytest.fixture
def rats():
    return gl.datasets.load("lirat")


@pytest.fixture
def ohio():
    return gl.datasets.load("ohio")
