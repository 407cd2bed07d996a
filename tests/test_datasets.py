import pytest

import glmlinks as gl


@pytest.mark.parametrize("name", gl.datasets.names())
def test_every_data_set_is_complete_and_described(name):
    data, text = gl.datasets.load(name), gl.datasets.describe(name)
    assert data.isna().sum().sum() == (745 if name == "nhanes" else 0)
    assert "Source" in text
    assert name == "spam" or all(f"  {column}: " in text for column in data)


def test_hahn_soyer_gives_counts():
    assert gl.datasets.load("hahn_soyer").groupby("design")["count"].sum().tolist() == [90] * 4


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="swiss_labor"):
        gl.datasets.load("swiss_labour")
