import copy
import dataclasses
import io
import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import glmlinks as gl
from glmlinks.storage import names as stored_names
from tests.saved.reports import reported
from tests.support import ABSORBED, MODELS, MURDER, build, close, simulated

DATA = simulated()
SAVED = Path(__file__).parents[1] / "saved"


def report(results, data=DATA):
    return [
        str(results.summary()),
        str(results.get_margeff()),
        str(results.predict(data).round(10)),
    ]


def test_every_model_loads_in_another_process(tmp_path):
    fits = {
        name: build(name, offset="exposure").fit(cov_type="cluster", cov_kwds={"groups": "cluster"})
        for name in MODELS
    }
    fits["posterior"] = gl.bayes.sample(
        build("bivariate"), gl.bayes.Prior(stats.t(5, 0, 3)), seed=1
    )
    for name, results in fits.items():
        results.save(tmp_path / name)
    code = (
        "import pickle, sys, glmlinks as gl; from tests.models.test_storage import report; "
        "sys.stdout.buffer.write(pickle.dumps([report(gl.load(path)) for path in sys.argv[1:]]))"
    )
    command = [sys.executable, "-c", code, *(tmp_path / name for name in fits)]
    output = subprocess.run(command, capture_output=True, check=True, cwd=SAVED.parents[1]).stdout
    assert pickle.loads(output) == [report(results) for results in fits.values()]


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.pickle")), ids=lambda path: path.stem)
def test_files_from_every_released_format_open(path):
    results, expected = gl.load(path), json.loads((SAVED / "expected.json").read_text())[path.stem]
    found = reported(results)
    for name, numbers in expected.items():
        close(found[name], numbers, 1e-9 if name == "params" else 1e-6)
    assert results.model.param_names[-1].rpartition("~")[2] in str(results.summary())


@pytest.mark.parametrize("name", stored_names.RECORDS)
def test_every_field_of_a_record_has_a_stored_name(name):
    kind, fields = stored_names.RECORDS[name]
    assert set(fields.values()) == {field.name for field in dataclasses.fields(kind)}


def test_a_file_names_one_function_and_no_class():
    data = DATA.assign(
        day=pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(DATA["wave"], "D")
    ).set_index(["unit", "wave"])
    link = gl.links.FromDistribution(stats.laplace(0, 2))
    formula = "y ~ bs(x, df=4) + np.exp(z) + C(g, Sum) + pd.cut(n, [0, 4, 9])"
    results = gl.BinomialModel.from_formula(formula, data, link=link).fit_regularized(
        "ridge", alpha=1
    )
    content = pickle.dumps(results)
    assert sum("GLOBAL" in code.name for code, _, _ in pickletools.genops(content)) == 1
    for twin in (pickle.loads(content), copy.deepcopy(results)):
        assert report(twin, data) == report(results, data)
        assert twin.fittedvalues.index.equals(data.index)


@pytest.mark.parametrize("name", MODELS)
def test_removing_the_data_keeps_no_rows(name):
    data, sizes = simulated(3000), []
    for rows in (data.iloc[:300], data):
        results, file = build(name, rows).fit(), io.BytesIO()
        results.save(file, remove_data=True)
        sizes.append(file.tell())
    loaded = gl.load(io.BytesIO(file.getvalue()))
    assert abs(sizes[1] - sizes[0]) < 100
    assert str(loaded.summary()) == str(results.summary())
    close(loaded.predict(DATA), results.predict(DATA))
    if name not in ABSORBED:
        close(loaded.get_prediction(DATA).conf_int(), results.get_prediction(DATA).conf_int())
    close(loaded.wald_test_terms().table, results.wald_test_terms().table)
    with pytest.raises(ValueError, match="removed"):
        loaded.get_margeff()


def test_a_separated_fit_and_a_profiled_link_are_stored_whole(murder):
    with pytest.warns(gl.SeparationWarning):
        limit = gl.logit(MURDER, murder).fit()
    profiled = gl.profile_link(
        gl.logit("y2 ~ x + g", simulated(3000)), gl.links.ArandaOrdaz
    ).results
    for results, data in ((limit, murder), (profiled, DATA)):
        assert report(pickle.loads(pickle.dumps(results)), data) == report(results, data)


def test_what_cannot_be_stored_fails_at_once_and_leaves_the_file(tmp_path):
    def local(values):
        return values**3

    path = tmp_path / "fit"
    path.write_bytes(b"earlier")
    with pytest.raises(pickle.PicklingError, match="local"):
        gl.logit("y ~ local(x)", DATA).fit().save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="Upgrade"):
        gl.restore(99, None)


def reloaded(results, **options):
    file = io.BytesIO()
    results.save(file, **options)
    return gl.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "variable", [stats.Normal(mu=1, sigma=2), stats.make_distribution(stats.t)(df=5)]
)
def test_a_link_from_a_random_variable_is_stored_as_text(variable):
    link = gl.links.FromDistribution(variable)
    results = gl.BinomialModel.from_formula("y ~ x", DATA, link=link).fit()
    assert b"scipy" not in pickle.dumps(results)
    index = results.params["Intercept"] + results.params["x"] * DATA["x"].to_numpy()
    close(reloaded(results).predict(DATA), variable.cdf(index))


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "dateutil/Europe/Zurich", "UTC", "-03:30"])
def test_time_zones_are_stored_by_name(zone):
    times = pd.date_range("2021-03-20", periods=len(DATA), freq="5h", tz=zone, name="at")
    data = DATA.assign(when=times, day=times[:3].repeat(100)).set_axis(times)
    results = gl.logit("y ~ I(when.dt.hour) + C(day)", data).fit()
    assert b"pickle" not in pickle.dumps(results)
    loaded = reloaded(results)
    assert loaded.fittedvalues.index.name == "at"
    assert [t.isoformat() for t in loaded.fittedvalues.index] == [t.isoformat() for t in times]
    close(loaded.fittedvalues.to_numpy(), results.fittedvalues.to_numpy())
    close(loaded.predict(data), results.predict(data))


def test_a_zone_that_pytz_pickled_is_read_without_it():
    zone = ("pickle", b"cpytz\n_p\n(VEurope/Zurich\nI3600\nI0\nVCET\ntR.")
    time = ("timestamp", "2021-07-01T12:00:00+02:00", zone)
    index = gl.restore(1, ("index", [time], None, "datetime64[ns, Europe/Zurich]"))
    assert index.equals(pd.DatetimeIndex(["2021-07-01 12:00"], tz="Europe/Zurich"))


def test_load_refuses_other_files_without_running_them(tmp_path, capsys):
    ours, prints = pickle.dumps(gl.logit("y ~ x", DATA).fit()), b"cbuiltins\nprint\n(Vran\ntR."
    for content in (b"", b"y,x\n1,2\n", pickle.dumps([1]), pickle.dumps(DATA), ours[:-9], prints):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(ValueError, match="other is not a file that glmlinks saved"):
            gl.load(tmp_path / "other")
    assert not capsys.readouterr().out
