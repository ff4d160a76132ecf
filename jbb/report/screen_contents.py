"""What the report of a screen says."""

import pandas as pd

from jbb.io.write import to_csv
from jbb.report.page import Download, Item, Pictures, Section
from jbb.report.plots import panels
from jbb.text.screen import LEVEL, findings, problems, strongest

_MOST_EMBEDDED = 5_000  # discoveries
_MODELS = {
    "variation": "For each data set, one rate for all its groups was compared with rates drawn "
    "from a Beta distribution.",
    "arms": "Each group's count was modelled as beta-binomial. The two arms' log odds lay half the "
    "log odds ratio above and below a midpoint, and that ratio was either 0 or drawn from a "
    "symmetric mixture of normal distributions.",
    "pairs": "The arms were compared within their shared groups, by the likelihood conditional on "
    "each group's total. The groups' log odds ratios varied normally around a mean, which was "
    "either 0 or drawn from a symmetric mixture of normal distributions.",
    "against": "Each group's count was modelled as beta-binomial. The log odds ratio against the "
    "given rate was either 0 or drawn from a symmetric mixture of normal distributions.",
}
_CAPTIONS = {
    "volcano": "Each point is a data set. The higher it lies, the less probable is no effect. Odds "
    "ratios are shrunk towards 1 as far as the whole batch suggests.",
    "prior": "How large the effects in this batch are, where there are any.",
    "variation": "Each point is a data set, with how much its groups' rates vary if they do.",
    "discoveries": "How many data sets each false discovery rate would admit.",
}


def _method(result: pd.DataFrame) -> str:
    attrs = result.attrs
    learnt = (
        "The priors were mixtures of fixed components, whose weights were estimated from the batch "
        "by penalised maximum likelihood (empirical Bayes)."
        if "mixture" in attrs["priors"]
        else "The priors were "
        + "; ".join(f"{name} ~ {prior}" for name, prior in attrs["priors"].items())
        + "."
    )
    is_usual = attrs["question"] != "variation" or [*attrs["shares"]] == ["pooled", "hierarchical"]
    model = (
        _MODELS[attrs["question"]]
        if is_usual
        else f"The models {', '.join(attrs['shares'])} were compared for each data set."
    )
    return (
        f"{model} {learnt} A data set's local false discovery rate (local FDR) is its posterior "
        "probability of the null, and its q-value is the mean of those that are no higher. Data "
        f"sets with a q-value of at most {LEVEL} were counted as discoveries. Integrals were "
        f"computed by quadrature with jbb {attrs['version']}."
    )


def sections(result: pd.DataFrame) -> list[Section]:
    if "log_odds_ratio" in result:
        drawn = {kind: panels(result, kind)[0] for kind in ("volcano", "prior", "discoveries")}
    else:
        drawn = dict(zip(("variation", "discoveries"), panels(result), strict=True))
    pictures = [(panel, _CAPTIONS[kind]) for kind, panel in drawn.items()]
    found = result[result["q_value"] <= LEVEL].nsmallest(_MOST_EMBEDDED, "local_fdr")
    which = (
        "the discoveries"
        if len(found) < _MOST_EMBEDDED
        else f"the first {len(found):,} discoveries"
    )
    saved: list[Item] = [Download("discoveries.csv", to_csv(found), which)] * bool(len(found))
    notes = result.attrs["notes"]
    data = [f"The file was read as {result.attrs['reading']}.", *problems(result)]
    return [
        Section("answer", "The answer", [*findings(result), Pictures(pictures[:2]), *notes]),
        Section(
            "strongest",
            "The strongest",
            [*strongest(result), *saved, *[Pictures(pictures[2:])] * bool(pictures[2:])],
        ),
        Section("data", "Data", [*data]),
        Section("method", "Method", [_method(result)]),
    ]
