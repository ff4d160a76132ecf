"""A model's posterior: its parameters, each group's rate, and predictions."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.checks import Checks, check
from jbb.arguments import check_drawn, generator_of, whole
from jbb.data.counts import Counts
from jbb.data.tables import Groups
from jbb.distributions.nearest_beta import MOST_FITTED, nearest_beta, nearest_mixture
from jbb.distributions.predicted_counts import CountDistribution
from jbb.distributions.scalar import BetaDistribution, Distribution, tail_of
from jbb.errors import IMPOSSIBLE, InputError
from jbb.inference.evidence import on_host, warn_if_short
from jbb.inference.group_rates import draw_rates
from jbb.inference.marginals import quantities
from jbb.inference.posterior import Conjugate, posterior_of
from jbb.inference.simulation import simulate_at
from jbb.learning.hyperparameters import RATES
from jbb.models.base import Model
from jbb.numerics.arrays import Array
from jbb.priors.beta_mixture import MOST_COMPONENTS
from jbb.priors.supports import Value
from jbb.text import notes
from jbb.text.display import Block, Result, Verbatim, abridged, number
from jbb.text.tables import describe_priors, show_summary


def group_table(data: Counts, estimates: dict[str, Array]) -> pd.DataFrame:
    """The groups' counts and raw rates, beside these columns."""
    counts = {"successes": data.successes, "trials": data.trials}
    if (data.frequency != 1).any():
        counts["frequency"] = data.frequency
    raw = data.successes / np.where(data.trials > 0, data.trials, np.nan)
    return pd.DataFrame(
        counts | {"raw": raw} | estimates, index=pd.Index(data.labels, name="group")
    )


def check_overall(model: Model, data: Counts) -> None:
    if model.rates_per_group and (data.trials.shape[-1] > 1 or (data.frequency > 1).any()):
        raise InputError("separate rates have no overall rate; fit Pooled or Hierarchical")


class Posterior(Result):
    """What `fit` returns for one data set. Everything is computed when it is first asked for.

    `posterior["mean"]` is a parameter's distribution, with `mean`, `sd`, `median`, `interval()`,
    `quantile(p)`, `density(x)`, `cdf(x)` and `probability_above(x)`.
    """

    def __init__(self, model: Model, data: Counts, level: float = 0.95) -> None:
        model, table = on_host(model, data, "fit", batch=False)
        self.model, self.data, self.level = model.for_estimates(table), data, level
        self.given_model = model  # before any default is scaled to the counts
        self.engine = posterior_of(self.model, table)
        self._quantities: dict[str, Distribution] = {}

    @property
    def names(self) -> list[str]:
        """The parameters, then the quantities derived from them."""
        return self.engine.names

    def __getitem__(self, name: str) -> Distribution:
        if name == "overall_rate":
            return self.overall_rate
        if self.model.rates_per_group and str(name).startswith("rate["):
            return self.rate(name[5:-1])
        if name not in self.names:
            raise InputError(f"{self.model.name} has no {name!r}; it has {', '.join(self.names)}")
        return self._quantity(name)

    def _quantity(self, name: str) -> Distribution:
        if name not in self._quantities:
            self._quantities[name] = self.engine.quantity(name)
        return self._quantities[name]

    __iter__ = None

    @property
    def overall_rate(self) -> Distribution:
        """`rate` or `mean`, times (1 - zero_share) where inflated."""
        check_overall(self.model, self.data)
        return (
            self.rate(position=0)
            if self.model.rates_per_group
            else self._quantity(self.model.overall)
        )

    def overall_moment(self, power: float, complement_power: float = 0) -> float:
        """E[r^power (1 - r)^complement_power] of the overall rate; NaN if unknown."""
        check_overall(self.model, self.data)
        return np.asarray(self.engine.moment(self.model.overall, power, complement_power)).item()

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """A row for each parameter: mean, sd, median, and the interval's lower and upper ends."""
        level = self.level if level is None else level
        if self.model.rates_per_group:
            index = pd.Index([f"rate[{label}]" for label in self.data.labels], name="parameter")
            return pd.DataFrame(self.rates.describe(level), index=index)
        rows = [{k: float(v) for k, v in self[name].describe(level).items()} for name in self.names]
        return pd.DataFrame(rows, index=pd.Index(self.names, name="parameter"))

    @cached_property
    def rates(self) -> Distribution:
        """All the groups' rates, as an array of distributions."""
        return self.engine.rates(np.arange(self.data.trials.size))

    def groups(self, level: float | None = None) -> pd.DataFrame:
        """A row for each group: its counts, its `raw` rate, and its rate's posterior as in
        `summary`. Zero-inflated models add the probability of a `structural_zero`."""
        estimates = self.rates.describe(self.level if level is None else level)
        if "zero_share" in self.model.priors:
            estimates["structural_zero"] = self.rates.at_zero
        return group_table(self.data, estimates)

    def rate(self, group: Any = None, *, position: int | None = None) -> Distribution:
        """The rate of the group with this label in `groups()`, or at this position from 0; by
        default, of a new group."""
        if group is not None:
            places = np.flatnonzero(self.data.labels.astype(str) == str(group))
            if len(places) != 1:
                raise InputError(
                    f"{len(places) or 'no'} groups have the label {group!r}; the labels are those "
                    "of groups(), and rate(position=0) is the first group's"
                )
            position = int(places[0])
        if position is not None and whole(position, "position", 0) >= self.data.trials.size:
            raise InputError(f"there is no group at position {position}, counting from 0")
        return self.engine.rates(None if position is None else int(position))

    def predict(self, trials: int, group: Any = None) -> CountDistribution:
        """The successes in `trials` trials of a new group, or in further trials of a known one."""
        return CountDistribution(self._rate_for(whole(trials, "trials", 0), group), trials)

    def pass_at(self, k: Any, group: Any = None) -> Array:
        """P(at least one success in k trials), known as pass@k; `k` may be a list."""
        sizes = [whole(trials, "k", 0) for trials in np.ravel(k)]
        rate = self._rate_for(max(sizes, default=0), group)
        each = [CountDistribution(rate, trials).at_least_one for trials in sizes]
        return np.reshape(each, np.shape(k))[()]

    def _rate_for(self, trials: int, group: Any) -> Distribution:
        if trials > 1 and self._has_single_trials:
            raise InputError(
                "every group has just one trial, so the data say nothing beyond k = 1 trial: they "
                "cannot tell groups that all have one rate from groups that always or never "
                "succeed. Repeat the trials in some groups, or give the spread a prior of your own"
            )
        return self.rate(group)

    @property
    def _has_single_trials(self) -> bool:
        """Whether how the groups differ is left to a default prior, as no trial was repeated."""
        model = self.model
        unlearnt = [p for name, p in model.priors.items() if name not in RATES]
        unlearnt += [model.rate] if model.rates_per_group else []
        return self.data.trials[self.data.frequency > 0].max(initial=0) == 1 and any(
            prior.is_default for prior in unlearnt
        )

    def as_prior(self, components: int = MOST_FITTED) -> Any:
        """A new group's rate as a prior for its own counts, with its `effective_sample_size`.

        It is the nearest `BetaMixture` of at most so many components, whose tails give way where
        new counts conflict with the old. With `components=1` it is a `Beta`, whose tails do not.
        """
        if whole(components, "components") > MOST_COMPONENTS // 2:
            raise InputError(f"components can be at most {MOST_COMPONENTS // 2}, not {components}")
        rate = self.rate()
        return nearest_beta(rate) if components == 1 else nearest_mixture(rate, int(components))

    def draws(self, count: int = 4000, seed: int = 0) -> dict[str, np.ndarray]:
        """Independent draws of each parameter and derived quantity, and of each "group_rate"."""
        generator, table = generator_of(seed), self.engine.table
        check_drawn(whole(count, "count"), table.weight.size)
        values = self.engine.draw(int(count), generator)
        if self.model.rates_per_group:
            return {"rate": values["rate"].value, "group_rate": values["rate"].value}
        given = self.model.group_rates(values, Groups.of(table.successes, table.failures))
        rates, _ = draw_rates(given._replace(mean=given.mean + 0 * table.weight), generator)
        drawn = {name: value.value[:, 0] for name, value in quantities(self.model, values).items()}
        return drawn | {"group_rate": rates}

    def simulate(
        self, trials: Any = None, *, replicates: int | None = None, seed: int = 0
    ) -> Counts:
        """New groups drawn from the posterior, by default with the data's own trials; a batch if
        `replicates` is given. Under `Separate` they are the same groups again."""
        generator = generator_of(seed)
        count = 1 if replicates is None else whole(replicates, "replicates")
        check_drawn(count, self.data.frequency.sum() if trials is None else np.size(trials))
        values, labels = self.engine.draw(count, generator), None
        if trials is None:
            trials = np.repeat(self.data.trials, self.data.frequency)
            labels = self.data.groups if (self.data.frequency == 1).all() else None
            if self.model.rates_per_group:
                repeated = (np.repeat(x, self.data.frequency, 1) for x in values["rate"])
                values = {"rate": Value(*repeated)}
        elif self.model.rates_per_group and np.shape(trials) != self.data.trials.shape:
            raise InputError("under separate rates, give the trials for each of the data's groups")
        if (design := Counts(0, trials)).batch_shape:
            raise InputError("give the trials of one data set; replicates= makes a batch of it")
        batch = simulate_at(self.model, values, np.tile(design.trials, (count, 1)), generator)
        batch.groups = labels
        return batch[0] if replicates is None else batch

    def check(self, seed: int = 0) -> Checks:
        """Posterior predictive checks: could this model have produced these counts?"""
        return check(self.engine, self.data, seed)

    @cached_property
    def notes(self) -> list[str]:
        """Too little variation, parameters that are not identified, and priors in conflict."""
        table = self.engine.table
        found = notes.beyond_every_model(table) + notes.unidentified(self.model, table)
        return found + notes.prior_conflict(self.engine)

    def new_group(self, trials: int | None = None) -> list[Block]:
        """Sentences on a new group's rate, and on its successes in so many trials."""
        said: list[Block] = []
        if self.model.dic_focus != "parameters" and (rate := self.rate()).sd > 0:
            lower, upper = rate.interval(self.level)
            said.append(
                f"A new group's rate: median {number(rate.median)}, {100 * self.level:g}% interval "
                f"{number(lower)} to {number(upper)}."
            )
            if self._has_single_trials:
                said[0] += " That width comes from the prior."
            else:
                prior = nearest_mixture(rate)
                size = prior.effective_sample_size
                said[0] += f" As a prior{f', worth {number(size, 3)} trials' * (size > 0)}:"
                said.append(Verbatim(prior))
        if trials is not None:
            if self.model.rates_per_group:
                said.append("Separate rates say nothing of a new group: this is the prior alone.")
            count = self.predict(trials)
            lower, upper = count.interval(self.level)
            said.append(
                f"Successes in {trials:,} trials of a new group: mean {number(count.mean)}, "
                f"{100 * self.level:g}% interval {lower:,} to {upper:,}. At least one: probability "
                f"{number(count.at_least_one)}."
            )
        return said

    def blocks(self, further: Sequence[Block] = ()) -> list[Block]:
        blocks: list[Block] = [f"Posterior of the {self.model.name} model."]
        if not self.model.rates_per_group:
            blocks.append(show_summary(self.summary(), self.level))
        if isinstance(self.engine, Conjugate) and not self.model.rates_per_group:
            blocks.append(f"The rate is {self['rate'].prior}.")  # type: ignore[attr-defined]
        else:
            blocks.append("Each group's rate, beside its raw rate:")
            advice = "groups() and --format csv give them all"
            blocks += abridged(self.groups(), lambda rows: show_summary(rows, self.level), advice)
        return [
            *blocks,
            *further,
            *(f"Note: {note}" for note in self.notes),
            f"Data: {self.data.describe()}. Priors: {describe_priors({'': self.model})}.",
        ]


class Posteriors(Result):
    """What `fit` returns for a batch. `posteriors[i]` is one data set's `Posterior`."""

    def __init__(self, model: Model, data: Counts, level: float = 0.95) -> None:
        self.model, self._table = on_host(model, data, "fit")
        self.data, self.level, self.shape = data, level, data.batch_shape
        self.given_model = self.model
        self._each: dict[tuple[int, ...], Posterior] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """By position, a data set's posterior; by name, a rate whose posteriors are Betas."""
        if isinstance(index, str):
            if index not in ("rate", "overall_rate") or self.exact is None:
                raise InputError(f"pick a data set first, as in posteriors[0][{index!r}]")
            return self.exact
        data = self.data[index]
        if data.batch_shape:
            return Posteriors(self.model, data, self.level)
        key = tuple(map(int, np.index_exp[index]))
        if key not in self._each:
            self._each[key] = fit(self.model, data, level=self.level)
        return self._each[key]

    def __getattr__(self, name: str) -> Any:
        hint = f"; pick a data set first, as in posteriors[0].{name}" * hasattr(Posterior, name)
        raise AttributeError(f"a batch of posteriors has no {name!r}{hint}")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def exact(self) -> BetaDistribution | None:
        """The posteriors of the one rate of each data set, where those are Betas."""
        shapes = self.model.conjugate(self._table)
        if shapes is None or shapes[0].size != len(self._table.weight):
            return None
        return BetaDistribution(*(shape.reshape(self.shape) for shape in shapes))

    def _stacked(self, method: str, level: float | None) -> pd.DataFrame:
        frames = [getattr(self[index], method)(level) for index in np.ndindex(self.shape)]
        if not frames:
            raise InputError("the batch is empty")
        return pd.concat(frames, keys=range(len(frames)), names=["data_set"])

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """As for one data set, with the data set's flat position as a first level of the index."""
        if self.exact is None or self.model.rates_per_group:
            return self._stacked("summary", level)
        columns = self.exact.describe(self.level if level is None else level)
        levels = [range(len(self._table.weight)), ["rate"]]
        index = pd.MultiIndex.from_product(levels, names=["data_set", "parameter"])
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, index=index)

    def groups(self, level: float | None = None) -> pd.DataFrame:
        return self._stacked("groups", level)

    def blocks(self) -> list[Block]:
        return [
            f"Posteriors of the {self.model.name} model for {self.data.describe()}; see summary()."
        ]


def fit(model: Model, data: Counts, *, level: float = 0.95) -> Any:
    """The posterior of `model`, by closed forms or quadrature; nothing is sampled.

    Returns a `Posterior`, or `Posteriors` for a batch. `level` is that of the intervals.

    >>> import jbb
    >>> posterior = jbb.fit(jbb.Hierarchical(), jbb.datasets.eczema().arm("control"))
    >>> print(f"{posterior.groups().loc['Silny 2006', 'mean']:.4f}")
    0.2247
    """
    tail_of(level)
    if isinstance(data, Counts) and data.batch_shape:
        return Posteriors(model, data, level)
    posterior = Posterior(model, data, level)
    if not isinstance(posterior.engine, Conjugate):
        evidence = posterior.engine.evidence
        if not evidence.log_evidence > -np.inf:
            raise InputError(IMPOSSIBLE)
        warn_if_short(posterior.model, evidence)
    return posterior
