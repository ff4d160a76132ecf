"""Which terms of a formula matter, and whether they leave any variation."""

from functools import cached_property
from typing import Any

import pandas as pd

from jbb.analysis.compare import Comparison, compare
from jbb.data.counts import Counts, one_arm
from jbb.data.formulas import parse_formula, term_name
from jbb.errors import InputError
from jbb.models.base import Model
from jbb.models.pooled import Pooled
from jbb.models.regression import Regression
from jbb.text import terms as terms_text
from jbb.text.display import Block
from jbb.text.terms import FULL, NO_VARIATION, without


class TermComparison(Comparison):
    """What `compare_terms` found. Its models are "full", "without" each term, and "no variation".

    `answers` has "yes", "no" or "inconclusive" for each term, and for "variation".
    """

    @cached_property
    def _verdict(self) -> Any:
        return terms_text.TermVerdict(self._solutions)

    @property
    def terms(self) -> pd.DataFrame:
        """For each question: the `log_bayes_factor` for yes, its `error`, and the `answer`."""
        others = self.evidence.drop(FULL)
        columns = {"log_bayes_factor": -others["log_bayes_factor"].to_numpy()}
        columns["error"] = others["error"].to_numpy() + self.evidence.loc[FULL, "error"]
        frame = pd.DataFrame(columns, pd.Index(self.answers, name="term"))
        return frame.assign(answer=list(self.answers.values()))

    notes = property(lambda self: [])  # type: ignore[assignment]

    def records(self) -> pd.DataFrame:
        """The rows of `evidence`, each with the question that it answers against the full model."""
        frame = self.evidence.reset_index()
        return frame.assign(term=[None, *self.answers], answer=[None, *self.answers.values()])

    def tables(self) -> list[Block]:
        return terms_text.tables(self.evidence)

    def blocks(self) -> list[Block]:
        return [*self.findings, *self.tables(), *self.inputs()]

    def inputs(self) -> list[Block]:
        return [f"Data: {self.data.describe()}.", terms_text.described(self.models[FULL])]


def compare_terms(model: Model | str, data: Counts) -> TermComparison:
    """Does each term of a regression matter, and is there variation left?

    Each is a Bayes factor of the model against the same without it. A term leaves with any
    interactions that it is part of.

    Args:
        model: A `Regression`, or a formula for the default one.

    >>> import jbb
    >>> data = jbb.Counts([2, 5, 9, 15, 18], 20, covariates={"dose": [0, 10, 20, 40, 60]})
    >>> jbb.compare_terms("dose", data).answers["dose"]
    'yes'
    """
    model = Regression(model) if isinstance(model, str) else model
    regression: Any = getattr(model, "core", None)
    if not isinstance(regression, Regression):
        raise InputError(f"compare_terms takes a jbb.Regression or a formula, not {model!r}")

    def changed(**changes: Any) -> Model:
        own = regression._replace(design=None, **changes)
        return own if model is regression else model._replace(inner=own)

    formula = parse_formula(regression.formula)
    models = {FULL: model}
    models |= {without(term_name(t)): changed(formula=formula.without(t)) for t in formula.terms}
    if regression.inner.rates_differ:
        location = regression.inner.priors.get(regression.inner.location)
        models[NO_VARIATION] = changed(inner=Pooled(*filter(None, [location])), clusters=None)
    result: Any = compare(one_arm(data, "compare_terms", batch=False), models)
    return TermComparison(result.evidence, result.models, result.data, result._solutions)
