"""Which engines serve which model. Everything is named by its path, and imported on first use."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import inference

FROM_GIBBS = "inference.svi.sites:HostedSites"  # SVI and NUTS, for a model with a Gibbs sampler


@dataclass(frozen=True)
class Entry:
    model: str
    fit: str
    default: str
    algorithms: dict[str, str]


MODELS: dict[str, Entry] = {}


def register(model: str, fit: str, default: str, **algorithms: str) -> None:
    """Add a model to the zoo. Each path is "module:name".

    fit: its subclass of `Fit`.
    default: the name of its default engine, or the path of a function of (model, data).
    algorithms: the `Algorithm` that runs each engine, under the engine's name.
    """
    MODELS[model.partition(":")[2]] = Entry(model, fit, default, algorithms)


register(
    "ppl_models.lda:LDA",
    fit="inference.results.lda:LDAFit",
    default="inference.vem.lda_cvb0:default_engine",
    VariationalEM="inference.vem.lda:MeanField",
    SVI="inference.svi.lda:TopicGuide",
    Gibbs="inference.gibbs.lda:CollapsedGibbs",
    CVB0="inference.vem.lda_cvb0:CollapsedVariational",
    OnlineVB="inference.vem.lda_online:OnlineMeanField",
    NUTS="inference.exact.lda:TopicSites",
)
register(
    "ppl_models.gmm:GaussianMixture",
    fit="inference.results.gmm:MixtureFit",
    default="VariationalEM",  # as quick as EM, and its prior keeps a component from collapsing
    EM="inference.vem.gmm_em:MaximumLikelihood",
    VariationalEM="inference.vem.gmm:MeanField",
    OnlineVB="inference.vem.gmm:OnlineMeanField",
    SVI="inference.svi.sites:MixtureSites",
    Gibbs="inference.gibbs.gmm:CollapsedGibbs",
    NUTS="inference.svi.sites:MixtureSites",
)
_FOR_FACTORS = {
    "EM": "inference.vem.factors_em:MaximumLikelihood",
    "VariationalEM": "inference.vem.factors:MeanField",
    "SVI": "inference.svi.sites:FactorSites",
    "Gibbs": "inference.gibbs.factors:BlockedGibbs",
    "NUTS": "inference.svi.sites:FactorSites",
}
register(
    "ppl_models.factors:PPCA",
    fit="inference.results.factors:PPCAFit",
    default="inference.vem.factors_em:default_engine",
    ClosedForm="inference.exact.closed_form:PrincipalAxes",
    **_FOR_FACTORS,
)
register(
    "ppl_models.factors:FactorAnalysis",
    fit="inference.results.factors:FactorAnalysisFit",
    default="inference.vem.factors_em:default_engine",
    **_FOR_FACTORS,
)
register(
    "ppl_models.hmm:HMM",
    fit="inference.results.hmm:HMMFit",
    default="VariationalEM",  # as for the mixture
    EM="inference.vem.hmm:BaumWelch",
    VariationalEM="inference.vem.hmm:MeanField",
    SVI=FROM_GIBBS,
    Gibbs="inference.gibbs.hmm:ForwardBackwardSampler",
    NUTS=FROM_GIBBS,
)
register(
    "ppl_models.completion:MatrixCompletion",
    fit="inference.results.completion:CompletionFit",
    default="Gibbs",  # it predicts best, and its intervals hold
    VariationalEM="inference.vem.completion:MeanField",
    SVI="inference.svi.completion:CompletionSites",
    Gibbs="inference.gibbs.completion:RowGibbs",
    NUTS="inference.svi.completion:CompletionSites",
)
register(
    "ppl_models.embedding:WordEmbedding",
    fit="inference.results.embedding:EmbeddingFit",
    default="inference.exact.embedding:default_engine",
    ClosedForm="inference.exact.embedding:TruncatedSVD",
    SVI="inference.svi.embedding:EmbeddingGuide",
)
register(
    "ppl_models.custom:PyroModel",
    fit="inference.results.custom:PyroFit",
    default="inference.svi.custom:default_engine",
    SVI="inference.svi.custom:CustomGuide",
    NUTS="inference.exact.custom:CustomSites",
)


def parent(model: Any) -> Any:
    """The registered class that the model is an instance of."""
    for kind in type(model).__mro__:
        own = MODELS.get(kind.__name__)
        if own and own.model == f"{kind.__module__}:{kind.__name__}":
            return kind
    raise TypeError(
        f"Expected a model such as LDA(n_topics=20), not {model!r:.60}. The models are "
        + ", ".join(MODELS)
    )


def name(model: Any) -> str:
    return str(parent(model).__name__)


def overrides(model: Any, method: str) -> bool:
    """Whether the model is of a subclass that has replaced this method of the registered class."""
    return getattr(type(model), method) is not getattr(parent(model), method)


def entry(model: Any) -> Entry:
    return MODELS[name(model)]


def algorithm(model: Any, engine: Any) -> Any:
    """The class that runs this engine on this model."""
    algorithms = entry(model).algorithms
    choices = f"The engines for {name(model)} are " + ", ".join(f"{n}()" for n in algorithms)
    if not isinstance(engine, inference.Engine):
        raise TypeError(f"Expected an engine, not {engine!r:.60}. {choices}")
    if engine.name == "CustomGibbs" and "Gibbs" in algorithms:
        found = resolve_name("inference.gibbs.custom:UserSweep")
    elif engine.name in algorithms:
        found = resolve_name(algorithms[engine.name])
    else:
        raise ValueError(f"{engine.name} cannot fit {name(model)}. {choices}")
    is_changed = overrides(model, "model") or (engine.name == "SVI" and overrides(model, "guide"))
    if is_changed and not found.runs_programs:
        return resolve_name("inference.algorithm:DerivedForParent")
    return found


def default_engine(model: Any, data: Any) -> "inference.Engine":
    default = entry(model).default
    return resolve_name(default)(model, data) if ":" in default else getattr(inference, default)()


def fit_class(model: Any) -> Any:
    return resolve_name(entry(model).fit)
