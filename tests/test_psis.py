import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from formulastan.comparison.psis import compute_psis_weights
from formulastan.prediction.draws import Draws


def test_ties_at_tail_cutoff_get_same_weights_as_jittered_draws():
    rng = np.random.default_rng(1)
    log_lik = rng.permuted(np.repeat(rng.normal(size=(43, 50)), 7, axis=0), axis=0)
    draws, r_eff = Draws(pd.DataFrame(log_lik), np.ones(len(log_lik), dtype=int)), np.ones(50)
    tied, _ = compute_psis_weights(log_lik, draws, r_eff)
    jittered, _ = compute_psis_weights(log_lik + rng.normal(0, 1e-11, log_lik.shape), draws, r_eff)
    assert_allclose(np.sort(tied, axis=0), np.sort(jittered, axis=0), atol=1e-7)
