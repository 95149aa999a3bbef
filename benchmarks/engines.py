"""Our engines against each other, with their default options: `compare` for each model.

python -m benchmarks.engines --data FOLDER [lda mixture ppca fa hmm ratings embedding]
"""

import pandas as pd

from benchmarks import corpora
from benchmarks.common import main, row
from inference import compare
from inference.evaluation.scores import as_text
from ppl_models import (
    HMM,
    LDA,
    PPCA,
    FactorAnalysis,
    GaussianMixture,
    MatrixCompletion,
    WordEmbedding,
)
from ppl_models.data import examples

CASES = {
    "lda": (LDA(20), lambda folder: corpora.read(folder, "ap")),
    "mixture": (GaussianMixture(3), lambda _: examples.penguins().drop(columns="species")),
    "ppca": (PPCA(5), lambda _: examples.personality().dropna()),
    "fa": (FactorAnalysis(5), lambda _: examples.personality().dropna()),
    "hmm": (HMM(3), lambda _: examples.sp500_returns().iloc[-3000:]),
    "ratings": (MatrixCompletion(10), lambda _: examples.film_ratings()),
    "embedding": (WordEmbedding(50), lambda _: examples.state_of_the_union(min_count=50)),
}
COLUMNS = ["score", "difference", "difference_se", "seconds", "converged", "mean_error", "sd_ratio"]


def table_for(name):
    def run(folder):
        model, read = CASES[name]
        result = compare(model, read(folder), seed=0, progress=False)
        table = as_text(result.table).reindex(columns=COLUMNS, fill_value="")
        for engine, cells in table.iterrows():
            row(name, f"`{engine}`", *cells)
        if result.errors:
            print(pd.Series(result.errors))

    return run


if __name__ == "__main__":
    main(__doc__, {name: table_for(name) for name in CASES})
