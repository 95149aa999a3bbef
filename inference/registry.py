"""Which engines serve which model. Everything is named by its path, and imported on first use."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from inference.engines import Engine


@dataclass(frozen=True)
class Entry:
    fit: str  # the model's subclass of Fit
    default_engine: str  # a function of (model, data)
    algorithms: dict[str, str]  # by the engine's name


_FOR_FACTORS = {
    "EM": "inference.vem.factors_em:MaximumLikelihood",
    "VariationalEM": "inference.vem.factors:MeanField",
    "SVI": "inference.svi.sites:FactorSites",
    "Gibbs": "inference.gibbs.factors:BlockedGibbs",
    "NUTS": "inference.svi.sites:FactorSites",
}
MODELS = {
    "LDA": Entry(
        fit="inference.results.lda:LDAFit",
        default_engine="inference.vem.lda_cvb0:default_engine",
        algorithms={
            "VariationalEM": "inference.vem.lda:MeanField",
            "SVI": "inference.svi.lda:TopicGuide",
            "Gibbs": "inference.gibbs.lda:CollapsedGibbs",
            "CVB0": "inference.vem.lda_cvb0:CollapsedVariational",
            "OnlineVB": "inference.vem.lda_online:OnlineMeanField",
            "NUTS": "inference.exact.lda:TopicSites",
        },
    ),
    "GaussianMixture": Entry(
        fit="inference.results.gmm:MixtureFit",
        default_engine="inference.vem.gmm:default_engine",
        algorithms={
            "EM": "inference.vem.gmm_em:MaximumLikelihood",
            "VariationalEM": "inference.vem.gmm:MeanField",
            "OnlineVB": "inference.vem.gmm:OnlineMeanField",
            "SVI": "inference.svi.sites:MixtureSites",
            "Gibbs": "inference.gibbs.gmm:CollapsedGibbs",
            "NUTS": "inference.svi.sites:MixtureSites",
        },
    ),
    "PPCA": Entry(
        fit="inference.results.factors:PPCAFit",
        default_engine="inference.vem.factors_em:default_engine",
        algorithms={"ClosedForm": "inference.exact.closed_form:PrincipalAxes", **_FOR_FACTORS},
    ),
    "FactorAnalysis": Entry(
        fit="inference.results.factors:FactorAnalysisFit",
        default_engine="inference.vem.factors_em:default_engine",
        algorithms=_FOR_FACTORS,
    ),
    "HMM": Entry(
        fit="inference.results.hmm:HMMFit",
        default_engine="inference.vem.hmm:default_engine",
        algorithms={
            "EM": "inference.vem.hmm:BaumWelch",
            "VariationalEM": "inference.vem.hmm:MeanField",
            "SVI": "inference.svi.sites:HMMSites",
            "Gibbs": "inference.gibbs.hmm:ForwardBackwardSampler",
            "NUTS": "inference.svi.sites:HMMSites",
        },
    ),
    "MatrixCompletion": Entry(
        fit="inference.results.completion:CompletionFit",
        default_engine="inference.gibbs.completion:default_engine",
        algorithms={
            "VariationalEM": "inference.vem.completion:MeanField",
            "SVI": "inference.svi.completion:CompletionSites",
            "Gibbs": "inference.gibbs.completion:RowGibbs",
            "NUTS": "inference.svi.completion:CompletionSites",
        },
    ),
    "WordEmbedding": Entry(
        fit="inference.results.embedding:EmbeddingFit",
        default_engine="inference.exact.embedding:default_engine",
        algorithms={
            "ClosedForm": "inference.exact.embedding:TruncatedSVD",
            "SVI": "inference.svi.embedding:EmbeddingGuide",
        },
    ),
    "PyroModel": Entry(
        fit="inference.results.custom:PyroFit",
        default_engine="inference.exact.nuts:default_engine",
        algorithms=dict.fromkeys(["SVI", "NUTS"], "inference.svi.custom:CustomSites"),
    ),
}


def name(model: Any) -> str:
    for kind in type(model).__mro__:
        if kind.__name__ in MODELS and kind.__module__.startswith("ppl_models."):
            return kind.__name__
    raise TypeError(
        f"Expected a model such as LDA(n_topics=20), not {model!r:.60}. The models are "
        + ", ".join(MODELS)
    )


def entry(model: Any) -> Entry:
    return MODELS[name(model)]


def algorithm(model: Any, engine: Any) -> Any:
    """The class that runs this engine on this model."""
    algorithms = entry(model).algorithms
    choices = f"The engines for {name(model)} are " + ", ".join(f"{n}()" for n in algorithms)
    if not isinstance(engine, Engine):
        raise TypeError(f"Expected an engine, not {engine!r:.60}. {choices}")
    if engine.name == "CustomGibbs" and "Gibbs" in algorithms:
        return resolve_name("inference.gibbs.custom:UserSweep")
    if engine.name not in algorithms:
        raise ValueError(f"{engine.name} cannot fit {name(model)}. {choices}")
    return resolve_name(algorithms[engine.name])


def fit_class(model: Any) -> Any:
    return resolve_name(entry(model).fit)
