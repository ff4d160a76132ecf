"""A model's posterior: its parameters, each group's rate, and predictions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, overload

import jax
import numpy as np
import pandas as pd

from jbb.analysis.checks import Checks, check
from jbb.analysis.covariate_rates import RateAt, rate_at, rates_by
from jbb.analysis.result import Result, as_columns, batch_frame
from jbb.arguments import between, check_drawn, generator_of, whole
from jbb.data.counts import Counts
from jbb.data.covariates import Covariates
from jbb.distributions.nearest_beta import MOST_FITTED, nearest_beta, nearest_mixture
from jbb.distributions.predicted_counts import CountDistribution
from jbb.distributions.scalar import Distribution, tail_of
from jbb.errors import IMPOSSIBLE, InputError
from jbb.inference.accuracy import warn_if_short
from jbb.inference.posterior import Solution, solve
from jbb.inference.problem import Problem
from jbb.inference.simulation import by_draw, drawn_rates, simulate_at
from jbb.models.base import Model, Values
from jbb.numerics.arrays import Array
from jbb.priors.beta_mixture import MOST_COMPONENTS, BetaMixture
from jbb.priors.families import Beta
from jbb.text import notes
from jbb.text import posterior as posterior_text
from jbb.text import regression as regression_text
from jbb.text.display import Block


def group_table(data: Counts, estimates: dict[str, Array]) -> pd.DataFrame:
    """The groups' counts and raw rates, beside these columns."""
    return batch_frame(
        data.by_group() | estimates, pd.Index(data.labels, name="group"), data.batch_shape
    )


class Posterior(Result):
    """What `fit` returns. Everything is computed when it is first asked for.

    `posterior["mean"]` is a parameter's distribution, with `mean`, `sd`, `median`, `interval()`,
    `quantile(p)`, `density(x)`, `cdf(x)` and `probability_above(x)`. For a batch these have its
    shape, tables gain a first level `data_set`, and `posterior[i]` is one data set's posterior.

    Attributes:
        given_model: The model before any default prior was scaled to the counts.
        by_trials: Whether a regression's `overall_rate` is the average trial's, not the average
            group's.
    """

    given_model: Model
    data: Counts
    level: float
    _solution: Solution
    by_trials: bool = False

    @property
    def model(self) -> Model:
        """For one data set, with the priors that were used."""
        return self.given_model if self.shape else self._solution.model

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.batch_shape

    @property
    def names(self) -> list[str]:
        """The parameters, then the quantities derived from them."""
        return self._solution.names

    @cached_property
    def solution(self) -> Solution:
        """The unlabelled results, once they are known to exist."""
        if 0 in self.shape:
            raise InputError("the batch is empty")
        if not self._solution.is_exact:
            if (self._solution.evidence.log_evidence == -np.inf).any():
                raise InputError(IMPOSSIBLE)
            warn_if_short(self.model, self._solution.evidence)
        return self._solution

    @property
    def converged(self) -> Any:
        return (self.solution.is_exact | self.solution.evidence.converged).reshape(self.shape)[()]

    def _by_blocks(self, function: Callable[[Any], dict[str, Array]]) -> dict[str, Array]:
        """The evidence comes with the same pass over a batch, so it is checked afterwards."""
        columns = (self.solution if 0 in self.shape else self._solution).by_blocks(function)
        self.solution  # noqa: B018
        return columns

    def _shaped(self, flat: Distribution, *further: int) -> Distribution:
        return flat.take(np.arange(np.size(flat.mean)).reshape(self.shape + further))

    def _single(self, method: str, *, of_rates: bool = True) -> Solution:
        if self.shape:
            raise InputError(f"pick a data set of the batch first, as in posteriors[0].{method}")
        if of_rates:
            self._check_rates(method)
        return self.solution

    def _check_rates(self, method: str) -> None:
        if self.model.group_quantity != "rate":
            raise InputError(f"{self.model.name} describes no rates, so it has no {method}")

    @overload
    def __getitem__(self, key: str) -> Distribution: ...
    @overload
    def __getitem__(self, key: int | slice | tuple[Any, ...] | np.ndarray) -> Posterior: ...
    def __getitem__(self, key: Any) -> Any:
        if self.shape and not isinstance(key, str):
            return fit(self.given_model, self.data[key], level=self.level)
        if key == "overall_rate":
            return self.overall_rate
        if self.model.rates_per_group and str(key).startswith("rate["):
            return self.rate(key[5:-1])
        if key not in self.names:
            raise InputError(f"{self.model.name} has no {key!r}; it has {', '.join(self.names)}")
        return (
            self.rates if self.model.rates_per_group else self._shaped(self.solution.quantity(key))
        )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("only a batch of posteriors has a length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Posterior]:
        return (self[index] for index in range(len(self)))

    def check_overall(self) -> None:
        several = self.data.trials.shape[-1] > 1 or (self.data.frequency > 1).any()
        if self.model.group_quantity != "rate" or (self.model.rates_per_group and several):
            raise InputError(f"{self.model.name} has no overall rate; fit Pooled or Hierarchical")

    @property
    def overall_rate(self) -> Distribution:
        """`rate` or `mean`, times (1 - zero_share) where inflated. Under a regression, it is
        averaged over the groups' covariates."""
        self.check_overall()
        if self.model.design:
            return self._averaged
        return self._shaped(self.solution.quantity(self.model.overall))

    def overall_moment(self, power: float, complement_power: float = 0) -> Array:
        """E[r^power (1 - r)^complement_power] of the overall rate; NaN if unknown."""
        self.check_overall()
        if self.model.design:

            def powers(values: Values) -> Array:
                rate = self._averaged.value(values)
                return np.exp(power * rate.log + complement_power * rate.log_complement)

            return self._averaged.mean_of(powers)
        moments = self.solution.moment(self.model.overall, power, complement_power)
        return moments.reshape(self.shape)[()]

    @cached_property
    def _averaged(self) -> RateAt:
        weights = None
        if self.by_trials:
            weights = np.reshape(
                self.data.trials * self.data.frequency, (-1, len(self.data.labels))
            )[0]
        return rate_at(self.solution, self.shape, {}, weights=weights)

    def at(self, /, **covariates: Any) -> RateAt:
        """A regression's rate at these covariates, averaged over the groups' values of any others.
        Under `LogitNormal` it is the median group's."""
        return rate_at(self.solution, self.shape, covariates, typical=True)

    def average_at(self, covariates: Mapping[str, Any]) -> RateAt:
        """The same, but always the average of groups with these covariates."""
        return rate_at(self.solution, self.shape, covariates)

    def rates_by(self, name: str) -> dict[str, RateAt]:
        """For each level of a covariate, the average rate if all the groups had that level.
        `contrast` and `rank` take these jointly."""
        return rates_by(self.solution, self.shape, name)

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """A row for each parameter: mean, sd, median, and the interval's lower and upper ends."""
        level, rows = self.level if level is None else level, self.names
        columns: dict[str, Array] = {}
        if self.model.rates_per_group:
            columns, rows = self.rates.describe(level), [f"rate[{x}]" for x in self.data.labels]
        elif rows:
            columns = self._by_blocks(
                lambda own: as_columns([own.quantity(name).describe(level) for name in rows])
            )
        return batch_frame(columns, pd.Index(rows, name="parameter"), self.shape)

    @property
    def table(self) -> pd.DataFrame:
        return self.summary()

    @cached_property
    def rates(self) -> Distribution:
        """All the groups' rates, as an array of distributions."""
        count = len(self.data.labels)
        return self._shaped(self.solution.rates(np.arange(count)), count)

    def groups(self, level: float | None = None, *, first: int | None = None) -> pd.DataFrame:
        """A row for each group, or for the `first` so many: its counts, its `raw` rate, and its
        rate's posterior as in `summary`. Zero-inflated models add the probability of a
        `structural_zero`."""

        def describe(rates: Distribution) -> dict[str, Array]:
            zeros = {"structural_zero": rates.at_zero} if self.model.structural_zeros else {}
            return rates.describe(self.level if level is None else level) | zeros

        groups = np.arange(len(self.data.labels))[:first]
        if self.shape or first is not None:
            estimates = self._by_blocks(lambda own: describe(own.rates(groups)))
        else:
            estimates = describe(self.rates)
        data = self.data if first is None else self.data.select(groups)
        if self.model.group_quantity != "rate":
            with np.errstate(divide="ignore"):
                estimates["raw"] = np.log(data.by_group()["raw"])
        return group_table(data, estimates)

    def rate(self, group: Any = None, *, position: int | None = None) -> Distribution:
        """The rate of the group with this label in `groups()`, or at this position from 0; by
        default, of a new group, which under a regression has average covariates."""
        if group is not None:
            places = np.flatnonzero(self.data.labels.astype(str) == str(group))
            if len(places) != 1:
                raise InputError(
                    f"{len(places) or 'no'} groups have the label {group!r}; the labels are those "
                    "of groups(), and rate(position=0) is the first group's"
                )
            position = int(places[0])
        if position is not None and whole(position, "position", 0) >= len(self.data.labels):
            raise InputError(f"there is no group at position {position}, counting from 0")
        return self._shaped(
            self.solution.rates(None if position is None else np.array([position], int))
        )

    def predict(self, trials: int, group: Any = None) -> CountDistribution:
        """The successes in `trials` trials of a new group, or in further trials of a known one."""
        self._check_rates("predict")
        return CountDistribution(self._rate_for(whole(trials, "trials", 0), group), trials)

    def pass_at(self, k: Any, group: Any = None) -> Array:
        """P(at least one success in k trials), known as pass@k; `k` may be a list, whose axis
        comes before a batch's."""
        self._check_rates("pass_at")
        sizes = [whole(trials, "k", 0) for trials in np.ravel(k)]
        rate = self._rate_for(max(sizes, default=0), group)
        each = [CountDistribution(rate, trials).at_least_one for trials in sizes]
        return np.reshape(each, np.shape(k) + self.shape)[()]

    def _rate_for(self, trials: int, group: Any) -> Distribution:
        if trials > 1 and notes.rest_on_single_trials(self.model, self.data):
            raise InputError(
                "every group has just one trial, so the data say nothing beyond k = 1 trial: they "
                "cannot tell groups that all have one rate from groups that always or never "
                "succeed. Repeat the trials in some groups, or give the spread a prior of your own"
            )
        return self.rate(group)

    def as_prior(self, components: int = MOST_FITTED, *, robust: float = 0.0) -> Beta | BetaMixture:
        """A new group's rate as a prior for its own counts, with its `effective_sample_size`.

        It is the nearest `BetaMixture` of at most so many components, whose tails give way where
        new counts conflict with the old. With `components=1` it is a `Beta`, whose tails do not.
        A weight `robust` goes to the uniform Beta(1, 1), for the chance that the old groups do not
        apply at all (Schmidli and others 2014).
        """
        self._single("as_prior")
        if whole(components, "components") > MOST_COMPONENTS // 2:
            raise InputError(f"components can be at most {MOST_COMPONENTS // 2}, not {components}")
        rate = self.rate()
        prior = nearest_beta(rate) if components == 1 else nearest_mixture(rate, int(components))
        if not robust:
            return prior
        weight = between(robust, "robust", 0, 1)
        weights = np.round((1 - weight) * getattr(prior, "weights", 1.0), 6).clip(1e-6)
        return BetaMixture(
            np.append(weights, weight), np.append(prior.alpha, 1), np.append(prior.beta, 1)
        )

    def draws(self, count: int = 4000, seed: int = 0) -> dict[str, np.ndarray]:
        """Independent draws of each parameter and derived quantity, and of each "group_rate"."""
        solution, model = self._single("draws", of_rates=False), self.model
        generator, shape = generator_of(seed), (whole(count, "count"), solution.table.width)
        check_drawn(*shape)
        values = solution.draw(shape[0], generator)
        rates = drawn_rates(solution.problem.informed, values, solution.table, shape, generator)
        with np.errstate(divide="ignore", over="ignore"):
            drawn = by_draw(model, values | model.derived(values), shape[:1])
        return ({"rate": rates} if model.rates_per_group else drawn) | {
            f"group_{model.group_quantity}": rates
        }

    def simulate(
        self, trials: Any = None, *, replicates: int | None = None, seed: int = 0
    ) -> Counts:
        """New groups drawn from the posterior, by default with the data's own trials; a batch if
        `replicates` is given. Under `Separate` they are the same groups again."""
        solution, generator = self._single("simulate"), generator_of(seed)
        count = 1 if replicates is None else whole(replicates, "replicates")
        check_drawn(count, self.data.frequency.sum() if trials is None else np.size(trials))
        values, labels = solution.draw(count, generator), None
        rows = np.repeat(
            np.arange(len(self.data.labels)), self.data.frequency if trials is None else 1
        )
        if trials is None:
            trials = np.repeat(self.data.trials, self.data.frequency)
            labels = self.data.groups if (self.data.frequency == 1).all() else None
            if self.model.rates_per_group:
                values = jax.tree.map(lambda x: np.repeat(x, self.data.frequency, 1), values)
        elif (self.model.rates_per_group or self.model.design) and np.shape(trials) != rows.shape:
            raise InputError(
                f"under {self.model.name}, give the trials for each of the data's groups"
            )
        if (design := Counts(0, trials)).batch_shape:
            raise InputError("give the trials of one data set; replicates= makes a batch of it")
        batch = simulate_at(self.model, values, np.tile(design.trials, (count, 1)), generator, rows)
        batch.groups = labels
        if (known := self.data.covariates) and len(rows) == len(design.trials):
            batch.covariates = Covariates(known.take(rows), batch.weights, known.references)
        return batch[0] if replicates is None else batch

    def check(self, seed: int = 0) -> Checks:
        """Posterior predictive checks: could this model have produced these counts?"""
        return check(self._single("check"), self.data, seed)

    @cached_property
    def findings(self) -> list[str]:
        return [] if self.shape else self._text.findings(self)

    @property
    def _text(self) -> Any:
        is_of_rates = self.model.group_quantity == "rate"
        return regression_text if self.model.design and is_of_rates else posterior_text

    @cached_property
    def notes(self) -> list[str]:
        """Too little variation, parameters that are not identified, and priors in conflict."""
        if self.shape:
            return []
        problem = self.solution.problem
        said = notes.beyond_every_model(problem.table) + notes.unidentified(
            self.model, problem.table
        )
        return said + notes.prior_conflict(problem)

    def records(self) -> pd.DataFrame:
        """The rows of `summary`, and then those of `groups`."""
        frames = [self.summary().reset_index(), self.groups().reset_index().astype({"group": str})]
        counts = {name: "Int64" for name, kind in frames[1].dtypes.items() if kind.kind == "i"}
        frame = pd.concat(frames[self.model.rates_per_group :]).astype(counts)
        frame["mean_is_infinite"] = frame["mean"] == np.inf  # JSON has no infinity
        return frame.reindex(columns=list(dict.fromkeys(["parameter", "group", *frame.columns])))

    def blocks(self, further: Sequence[Block] = ()) -> list[Block]:
        if self.shape:
            return [f"Posteriors of {self.model.name} for {self.data.describe()}; see summary()."]
        return self._text.blocks(self, further)


def fit(model: Model, data: Counts, *, level: float = 0.95) -> Posterior:
    """The posterior of `model`, for one data set or a batch; the same on every run.

    It comes from closed forms, from quadrature for up to three free parameters, and from importance
    sampling beyond. `level` is that of the intervals.

    >>> import jbb
    >>> posterior = jbb.fit(jbb.Hierarchical(), jbb.datasets.eczema().arm("control"))
    >>> print(f"{posterior.groups().loc['Silny 2006', 'mean']:.4f}")
    0.2247
    """
    tail_of(level)
    problem = Problem.of(model, data, "fit")
    posterior = Posterior(problem.model, data, level, solve(problem.for_estimates()))
    if not data.batch_shape:
        posterior.solution  # noqa: B018  (a refusal or a warning comes from this call)
    return posterior
