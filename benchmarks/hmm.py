"""Hidden Markov models beside hmmlearn and dynamax, on all cores.

python -m benchmarks.hmm --data FOLDER [iteration queries]
"""

import logging
from functools import partial
from itertools import product

import numpy as np
from hmmlearn import hmm

from benchmarks.common import least, main, per_iteration, row, timed, timed_fit
from inference import EM
from ppl_models import HMM

SHAPES = {"1 x 100,000": [100_000], "5,000 x 20": [20] * 5000}
CASES = [
    *product(["gaussian"], (3, 10, 50), SHAPES),
    *product(["poisson", "categorical"], (3, 10, 50), list(SHAPES)[:1]),
]
logging.getLogger("hmmlearn").setLevel(logging.ERROR)


def case(emission, k, shape):
    """Our model and data, and hmmlearn's with parameters from one iteration."""
    options = {"symbols": 20} if emission == "categorical" else {}
    model = HMM(k, emission, stickiness=3 * k, **options)
    sequences = model.simulate(SHAPES[shape], seed=0).data
    kind = {
        "gaussian": hmm.GaussianHMM,
        "poisson": hmm.PoissonHMM,
        "categorical": hmm.CategoricalHMM,
    }
    x = np.concatenate(sequences).reshape(-1, 1)
    peer = kind[emission](k, implementation="scaling", n_iter=1, tol=-np.inf, random_state=0)
    peer.fit(x, SHAPES[shape]).init_params = ""
    return model, np.array(sequences) if len(sequences) > 1 else sequences[0], peer, x


def dynamax_calls(emission, k, shape, x):
    """An EM iteration, the score and Viterbi, compiled beforehand, in float64."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax import hidden_markov_model as models

    model = {
        "gaussian": lambda: models.DiagonalGaussianHMM(k, 1),
        "poisson": lambda: models.PoissonHMM(k, 1),
        "categorical": lambda: models.CategoricalHMM(k, 1, 20),
    }[emission]()
    x = jax.numpy.asarray(x.reshape(len(SHAPES[shape]), -1, 1))
    parameters, properties = model.initialize(jax.random.PRNGKey(0))
    state = model.initialize_m_step_state(parameters, properties)

    def iteration(parameters, x):
        statistics, _ = jax.vmap(lambda own: model.e_step(parameters, own))(x)
        return model.m_step(parameters, properties, statistics, state)

    functions = [
        iteration,
        *(jax.vmap(f, (None, 0)) for f in (model.marginal_log_prob, model.most_likely_states)),
    ]
    return [
        lambda f=compiled: jax.block_until_ready(f(parameters, x))
        for compiled in map(jax.jit, functions)
    ]


def best(function, repeats=5):
    return least(lambda: timed(function)[1], repeats)


def report(what, key, hmmlearn, dynamax, ours):
    times = (f"{1e3 * t:.1f}" for t in (hmmlearn, dynamax, ours))
    row(what, *key, *times, f"{min(hmmlearn, dynamax) / ours:.1f}x")


def iteration(_):
    for key in CASES:
        model, data, peer, x = case(*key)

        def theirs(n, peer=peer, x=x, lengths=SHAPES[key[2]]):
            peer.monitor_.n_iter = peer.n_iter = n
            return timed(lambda: peer.fit(x, lengths))[1]

        ours = per_iteration(
            lambda n, m=model, d=data: timed_fit(m, d, EM(n, 0, init="random"))[1], 2, 32
        )
        report(
            "EM iteration, ms",
            key,
            per_iteration(theirs, 1, 4),
            best(dynamax_calls(*key, x)[0], 3),
            ours,
        )


def queries(_):
    for key in CASES:
        model, data, peer, x = case(*key)
        result, _ = timed_fit(model, data, EM(5, init="random"))
        calls = zip(
            ("score", "viterbi"), (peer.score, peer.decode), dynamax_calls(*key, x)[1:], strict=True
        )
        for name, theirs, dynamax in calls:
            ours = best(partial(getattr(result, name), data))
            report(
                f"{name}, ms",
                key,
                best(partial(theirs, x, SHAPES[key[2]]), 3),
                best(dynamax, 3),
                ours,
            )


if __name__ == "__main__":
    main(__doc__, {"iteration": iteration, "queries": queries})
