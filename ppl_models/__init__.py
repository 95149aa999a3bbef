"""Latent-variable models as Pyro programs: what is assumed. `inference` has how it is computed."""

from typing import TYPE_CHECKING

from ppl_models._lazy import lazy_attributes

if TYPE_CHECKING:
    from ppl_models.completion import MatrixCompletion
    from ppl_models.custom import PyroModel
    from ppl_models.embedding import WordEmbedding
    from ppl_models.factors import PPCA, FactorAnalysis
    from ppl_models.gmm import GaussianMixture
    from ppl_models.hmm import HMM
    from ppl_models.lda import LDA

__version__ = "0.1.0"
__all__ = [
    "HMM",
    "LDA",
    "PPCA",
    "FactorAnalysis",
    "GaussianMixture",
    "MatrixCompletion",
    "PyroModel",
    "WordEmbedding",
]
__getattr__, __dir__ = lazy_attributes(
    __name__,
    {
        "factors": ["PPCA", "FactorAnalysis"],
        "gmm": ["GaussianMixture"],
        "lda": ["LDA"],
        "custom": ["PyroModel"],
        "hmm": ["HMM"],
        "completion": ["MatrixCompletion"],
        "embedding": ["WordEmbedding"],
    },
)
