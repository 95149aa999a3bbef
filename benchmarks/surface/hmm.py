"""The Gaussian HMM. Quality is the held-out log density of a step."""

import logging
from functools import partial

import jax
import numpy as np
from dynamax import hidden_markov_model
from hmmlearn.hmm import GaussianHMM

from benchmarks.surface import inputs
from benchmarks.surface.calls import Case, as_file
from benchmarks.surface.race import Entry
from inference import EM, NUTS, SVI, Gibbs
from ppl_models import HMM

MARGIN = 0.01
INPUTS = {
    "tiny": ("300 steps × 1, K = 2", lambda: inputs.regimes(300, 1, 2), 2),
    "usual": ("20,000 steps × 3, K = 5", lambda: inputs.regimes(20_000, 3, 5), 5),
    "large": ("200,000 steps × 3, K = 5", lambda: inputs.regimes(200_000, 3, 5), 5),
    "short": (
        "5,000 sequences of 8 steps × 3, K = 5",
        lambda: inputs.regimes(40_000, 3, 5).reshape(5000, 8, 3),
        5,
    ),
    "hundred": ("20,000 steps × 3, K = 100", lambda: inputs.regimes(20_000, 3, 100), 100),
    "wide": ("20,000 steps × 60, K = 5", lambda: inputs.regimes(20_000, 60, 5), 5),
}
jax.config.update("jax_enable_x64", True)
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


def _flat(x):
    """As hmmlearn takes it."""
    return x.reshape(-1, x.shape[-1]), [x.shape[1]] * len(x) if x.ndim == 3 else None


def _dynamax(method, x, k):
    """Compiled beforehand. Its time does not depend on the parameters."""
    model = hidden_markov_model.GaussianHMM(k, x.shape[-1])
    parameters, _ = model.initialize(jax.random.PRNGKey(0))
    call = jax.jit(jax.vmap(getattr(model, method), (None, 0)))
    data = jax.numpy.asarray(x.reshape(-1, *x.shape[-2:]))
    return lambda: jax.block_until_ready(call(parameters, data))


def run(section, every_call, x, k):
    train, test = np.split(x, [len(x) * 4 // 5])
    n_train, n_test = (len(_flat(part)[0]) for part in (train, test))

    def hmmlearn(tol):
        options = {"n_iter": 1000, "tol": tol, "implementation": "scaling", "random_state": 0}
        return Entry(
            "hmmlearn",
            lambda: GaussianHMM(k, "full", **options).fit(*_flat(train)),
            lambda model: model.score(*_flat(test)) / n_test,
            setting=tol,
        )

    case = Case(section, HMM(k), train, lambda fit: fit.score(test))
    peers = [hmmlearn(tol * n_train) for tol in (1e-3, 1e-4, 1e-6)]
    ours, peer = case.fit(None, *peers)
    if every_call:
        case.fit(EM(), *peers)
        case.fit(SVI(300))
        sampled, _ = case.fit(Gibbs(4, 50, 50))
    if len(x) < 1000:
        case.fit(NUTS(1, 20, 20))

    result, fitted = ours.outcome.value, peer.outcome.value
    for name, theirs, method in (
        ("score", fitted.score, "marginal_log_prob"),
        ("smooth", fitted.predict_proba, "smoother"),
        ("viterbi", fitted.decode, "most_likely_states"),
        ("filter", None, "filter"),
    ):
        case.query(
            f"`{name}`",
            partial(getattr(result, name), x),
            hmmlearn=theirs and partial(theirs, *_flat(x)),
            dynamax=_dynamax(method, x, k),
        )
    if not every_call:
        return
    case.query("`forecast`", lambda: result.forecast(x, 10))
    case.around(result, "hmmlearn", fitted)
    case.sampled(sampled.outcome.value)
    case.command("hmm", as_file(x), "--states", k, peer)
