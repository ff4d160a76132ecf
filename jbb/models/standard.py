"""The five models by name, with priors set by name for all of them at once."""

from collections.abc import Iterable, Mapping
from typing import Any

from jbb.errors import InputError
from jbb.models.base import Model, check_model
from jbb.models.hierarchical import Hierarchical
from jbb.models.logit_normal import LogitNormal
from jbb.models.pooled import JEFFREYS, Pooled
from jbb.models.separate import Separate
from jbb.models.zero_inflated import UNIFORM, ZeroInflated
from jbb.priors.families import Beta, Gamma

NAMES = ("pooled", "separate", "hierarchical", "zero_inflated", "zero_inflated_hierarchical")
ONE_RATE_OR_MANY = ("pooled", "hierarchical")  # the pair that a Bayes factor compares by default
PARAMETERS = ("rate", "mean", "spread", "concentration", "alpha", "beta", "zero_share")

Models = Model | str | Iterable[Model | str] | Mapping[str, Model]


def standard_models(priors: str = "default", **by_name: Any) -> dict[str, Model]:
    """The five models, under the "default" or the "textbook" priors and any set by name.

    A prior on `rate` also sets `mean`, and the reverse, unless both are given. Otherwise a Bayes
    factor would measure the mismatch of the two priors and not the variation between groups.

    >>> standard_models(rate="Beta(2, 8)")["hierarchical"]
    Hierarchical(mean=Beta(2, 8), spread=HalfNormal(1))
    """
    if priors not in ("default", "textbook"):
        raise InputError(f"the sets of priors are 'default' and 'textbook', not {priors!r}")
    if unknown := [name for name in by_name if name not in PARAMETERS]:
        raise InputError(f"there is no parameter {unknown[0]!r}; they are {', '.join(PARAMETERS)}")
    textbook = priors == "textbook"
    rate = by_name.get("rate", by_name.get("mean", Beta(1, 1) if textbook else JEFFREYS))
    pooled = Pooled(rate)
    own = {name: prior for name, prior in by_name.items() if name not in ("rate", "zero_share")}
    if textbook and own.keys() <= {"alpha", "beta"}:
        own = dict.fromkeys(("alpha", "beta"), Gamma(2, 0.5).as_default()) | own
    elif not own.keys() & {"alpha", "beta"}:
        own = {"mean": rate} | own
    hierarchical, share = Hierarchical(**own), by_name.get("zero_share", UNIFORM)
    models = [pooled, Separate(rate), hierarchical]
    models += [ZeroInflated(pooled, share), ZeroInflated(hierarchical, share)]
    return {model.name: model for model in models}


def reference_of(labels: Iterable[str]) -> str:
    """The model that Bayes factors are against: that of one rate, or else the first."""
    return min(labels, key=lambda label: label != ONE_RATE_OR_MANY[0])


def choose_models(
    models: Models | None, priors: str | Mapping[str, Any] | None, default: Iterable[str] = NAMES
) -> dict[str, Model]:
    """Models by the names that tables will show, from a user's `models=` and `priors=`."""
    standard = (
        standard_models(priors) if isinstance(priors, str) else standard_models(**priors or {})
    )
    if isinstance(models, Mapping):
        labels, given = list(map(str, models)), list(models.values())
    else:
        models = [models] if isinstance(models, Model | str | type) else models
        labels, given = [], list(default if models is None else models)
    if not given:
        raise InputError("there are no models to compare")
    given = [own.strip().replace("-", "_") if isinstance(own, str) else own for own in given]
    if any(isinstance(own, str) and own == "logit_normal" for own in given):
        if (spread := standard["hierarchical"].priors.get("spread")) is None:
            raise InputError("logit_normal takes priors on rate and spread, and no others")
        standard["logit_normal"] = LogitNormal(standard["pooled"].rate, spread)
    chosen: dict[str, Model] = {}
    for index, model in enumerate(given):
        if isinstance(model, str):
            if (name := model) not in standard:
                raise InputError(
                    f"there is no model {model!r}; the models are {', '.join(NAMES)} and "
                    "logit_normal"
                )
            if name in chosen and not labels:
                raise InputError(f"the model {name} is named twice")
            model = standard[name]
        elif priors is not None:
            raise InputError("priors= sets those of models given by name; a model has its own")
        name = check_model(model, "models=").name
        if (formula := getattr(model.core, "formula", None)) is not None and len(given) > 1:
            name = f"{name} on {formula}"
        if labels or name in chosen:
            name = labels[index] if labels else f"{name}_{index + 1}"
        chosen[name] = model
    return chosen
