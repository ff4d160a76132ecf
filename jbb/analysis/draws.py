"""A posterior whose points are NUTS's draws, with their diagnostics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jbb.analysis.fit import Posterior
from jbb.data.counts import Counts
from jbb.distributions.scalar import tail_of
from jbb.inference.nuts import NUTS, diagnose
from jbb.inference.posterior import Solution, solve
from jbb.inference.problem import Problem
from jbb.models.base import Model
from jbb.text.display import Block


class SampledPosterior(Posterior):
    @classmethod
    def of(cls, model: Model, data: Counts, level: float, engine: NUTS) -> SampledPosterior:
        tail_of(level)
        problem = Problem.of(model, data, "sample", batch=False)
        return cls(problem.model, data, level, solve(problem.for_estimates(), engine))

    @property
    def solution(self) -> Solution:
        return self._solution  # the sampler gives its own warnings

    def summary(self, level: float | None = None) -> pd.DataFrame:
        frame, chains = super().summary(level), self.solution.points
        for name in () if self.model.rates_per_group else self.names:
            if np.ndim(draws := chains.quantities[name].value) == 2:
                frame.loc[name, ["r_hat", "ess"]] = diagnose(chains.by_chain(draws)[..., 0])
        return frame

    def blocks(self, further: Sequence[Block] = ()) -> list[Block]:
        chains = self.solution.points
        said = (
            "By NUTS: {} chains of {:,} draws. Largest R-hat {r_hat:.3f}; fewest effective draws "
            "{effective_sample_size:,.0f}; divergences {divergences}."
        )
        return super().blocks([said.format(*chains.statistics["lp"].shape, **chains.diagnostics)])
