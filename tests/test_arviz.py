"""ArviZ itself reads what we give it. CI runs this under both 0.23 and 1.x."""

import numpy as np
import pandas as pd
import pytest

from inference import Gibbs, load, select
from inference.results.arviz_adapter import _arviz
from ppl_models import HMM, LDA, PPCA, FactorAnalysis, GaussianMixture, MatrixCompletion
from ppl_models.data import Corpus
from tests.support import quiet_fit

MODELS = [LDA(2), GaussianMixture(2), PPCA(1), FactorAnalysis(1), HMM(2), MatrixCompletion(1)]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_every_group_reaches_arviz_and_its_files(model, tmp_path):
    simulation = model.tiny()
    result = quiet_fit(simulation.model, simulation.data, Gibbs(2, 20, 30))
    data = result.to_arviz()
    name = next(iter(result.mean))
    assert np.isfinite(_arviz().ess(data, var_names=[name])[name].values).all()
    assert set(data.posterior_predictive.data_vars) == set(data.observed_data.data_vars)
    assert data.prior_predictive.sizes["draw"] == data.prior.sizes["draw"]
    data.to_netcdf(str(tmp_path / "draws.nc"), engine="h5netcdf")
    again = _arviz().from_netcdf(str(tmp_path / "draws.nc"), engine="h5netcdf")
    np.testing.assert_array_equal(again.posterior[name].values, data.posterior[name].values)


def test_arviz_opens_a_saved_fit(tmp_path):
    result = quiet_fit(
        GaussianMixture(1), np.random.default_rng(0).normal(size=(40, 2)), Gibbs(2, 5, 30)
    )
    result.save(tmp_path / "fit.nc")
    data = _arviz().from_netcdf(str(tmp_path / "fit.nc"), engine="h5netcdf")
    np.testing.assert_allclose(
        data.posterior["means"].values, result.to_arviz().posterior["means"].values
    )
    assert _arviz().rhat(data, var_names=["means"])["means"].shape == (1, 2)


def test_loo_is_near_the_cross_validated_score():
    x = np.random.default_rng(0).normal(size=(200, 1))
    table = select(
        GaussianMixture(1), x, Gibbs(2, 10, 200), n_components=[1], seed=0, progress=False
    ).table
    assert table["loo"].item() == pytest.approx(table["score"].item(), abs=table["se"].item())


def test_labels_that_netcdf_cannot_hold_do_not_stop_a_save(tmp_path):
    words, ids = ["a\0b", "<b>", "é"], pd.MultiIndex.from_tuples([(1, "x"), (2, "y")])
    quiet_fit(LDA(2), Corpus.from_counts([[1, 2, 0], [0, 1, 3]], words, ids=ids)).save(
        tmp_path / "f.nc"
    )
    assert load(tmp_path / "f.nc").data.vocabulary.tolist() == words
