"""The demonstration."""

from inference.cli import common
from inference.cli.common import Quiet, Threads


def demo(seed: int = 0, threads: Threads = None, quiet: Quiet = False) -> None:
    """Fit 20 topics to the State of the Union addresses with three engines."""
    import inference
    from inference import SVI, Gibbs, VariationalEM
    from ppl_models import LDA
    from ppl_models.data import examples

    print("State of the Union addresses, a paragraph a document", flush=True)
    corpus = examples.state_of_the_union()
    print(corpus, end="\n\n", flush=True)
    engines = [VariationalEM(), SVI(), Gibbs()]
    result = inference.compare(
        LDA(20), corpus, engines, seed=seed, threads=threads, progress=not quiet
    )
    print(f"\nTopics from Gibbs\n{result.fits['Gibbs'].overview()}\n")
    print(f"Held-out perplexity, where lower is better, and seconds\n{result}\n")
    print(common.diagnostics(result.fits["Gibbs"]))
