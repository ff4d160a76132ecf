"""A formula's columns for some groups: as the prior sees them, and as people read them.

For the prior, a number is centred and divided by twice its standard deviation (Gelman 2008), and a
factor's levels are the corners of a regular simplex with sides of 1 (Rouder, Morey, Speckman and
Province 2012). So neither units nor the order of levels matter.
"""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from itertools import combinations, product
from typing import Any

import numpy as np

from jbb.data.counts import Counts
from jbb.data.covariates import Covariates, as_level, levels_of
from jbb.data.formulas import Factor, Formula, Term, parse_formula, term_name
from jbb.errors import InputError
from jbb.limits import MOST_COEFFICIENTS
from jbb.numerics.arrays import is_traced
from jbb.runtime import digest
from jbb.text.wording import listed

Columns = Mapping[str, np.ndarray]
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
Place = Callable[[int], str]  # names a row in a message


def _check_present(name: str, column: np.ndarray, place: Place) -> None:
    missing = np.equal(column, None) if column.dtype == object else np.isnan(column)  # type: ignore[call-overload]
    if missing.any():
        more = f" (and {missing.sum() - 1:,} more like it)" * int(missing.sum() > 1)
        raise InputError(f"{place(int(missing.argmax()))}: {name!r} is missing{more}")


class Coding:
    """One factor of a formula, as learnt from the groups that have trials.

    Attributes:
        levels: With the reference first; None for numbers.
        labels: Of its plain columns: the numbers as they are, or 0/1 for each other level.
        to_prior: From a column of ones and the plain columns, to the prior's.
    """

    def __init__(self, factor: Factor, covariates: Covariates, place: Place) -> None:
        self.factor, self._learnt = factor, dict[str, Any]()
        self.levels: list[str] | None = None
        values, weights = self._values(covariates, place), covariates.weights
        if values.dtype == object:
            column: Any = factor.columns[0]
            reference = factor.reference or covariates.references.get(column)
            self.levels = levels = levels_of(values, reference)
            if factor.reference not in (None, levels[0]):
                raise InputError(f"{factor.name}: the levels are {listed(levels)}")
            if len(levels) == 1:
                raise InputError(f"{factor.name!r} has just one level, {levels[0]!r}; leave it out")
            if factor.is_column and len(levels) > 2 and all(map(_DATE.match, levels)):
                raise InputError(
                    f"{factor.name!r} holds dates. For a trend, give a column of numbers such as "
                    f"the days since the first; for a level each, write C({factor.text})"
                )
            _check_size(len(levels) - 1, f"; {factor.name!r} has {len(levels):,} levels")
            self.labels = [f"{factor.name}[{level}]" for level in levels[1:]]
            # Helmert's contrasts.
            j, level = np.arange(1, len(levels)), np.arange(len(levels))[:, None]
            corners = ((level < j) - j * (level == j)) / np.sqrt(2 * j * (j + 1))
            self.to_prior = np.vstack([corners[:1], corners[1:] - corners[0]])
            return
        mean = np.average(values, 0, weights)
        sd = np.sqrt(np.average((values - mean) ** 2, 0, weights))
        if len(flat := np.flatnonzero(sd <= 1e-13 * abs(mean))):
            raise InputError(f"{factor.name!r} is {mean[flat[0]]:g} in every group; leave it out")
        count = values.shape[1]
        self.labels = [factor.name + f"[{k + 1}]" * (count > 1) for k in range(count)]
        self.to_prior = np.vstack([-mean, np.eye(count)]) / (2 * sd)

    def _values(self, columns: Columns, place: Place) -> np.ndarray:
        return _computed(self.factor, columns, self._learnt, place)

    def for_prior(self, columns: Columns, place: Place) -> np.ndarray:
        values = self._values(columns, place)
        if self.levels is None and values.dtype == object:
            raise InputError(f"{place(0)}: {self.factor.name!r} is a number, not {values[0]!r}")
        if self.levels is None:
            return self.to_prior[0] + values * np.diag(self.to_prior[1:])
        known = {level: k for k, level in enumerate(self.levels)}
        if [level.lower() for level in sorted(known)] == ["false", "true"]:
            for level, digit in zip(sorted(known), "01", strict=True):
                known |= dict.fromkeys([level.lower(), level.title(), digit], known[level])
        cells: Any = values if values.dtype == object else [*map(as_level, values[:, 0])]
        codes = np.array([known.get(cell, -1) for cell in cells])
        if (codes < 0).any():
            raise InputError(
                f"{place(int(codes.argmin()))}: {cells[codes.argmin()]!r} is a new level of "
                f"{self.factor.name!r}, whose levels with trials are {listed(self.levels)}"
            )
        return self.to_prior[0] + self.to_prior[codes] * (codes > 0)[:, None]


def _computed(factor: Factor, columns: Columns, learnt: dict, place: Place) -> np.ndarray:
    if not factor.columns:
        raise InputError(f"{factor.name} uses no column, so it is the same in every group")
    for name in factor.columns:
        _check_present(name, columns[name], place)
    values = factor.values(columns, learnt)
    if values.dtype != object and len(rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        given = " and ".join(f"{n} is {as_level(columns[n][rows[0]])}" for n in factor.columns)
        raise InputError(f"{place(int(rows[0]))}: {factor.name} is not finite where {given}")
    return values


def _check_size(count: int, why: str = "") -> None:
    if count > MOST_COEFFICIENTS:
        raise InputError(
            f"the formula has {count:,} coefficients or more, and the limit is "
            f"{MOST_COEFFICIENTS}{why}. Many levels can be --clusters instead"
        )


def _check_margins(formula: Formula, codings: Mapping[Factor, Coding]) -> None:
    """Without the rest of an interaction, its lines would have to cross at the number's origin."""
    terms = {frozenset(term) for term in formula.terms}
    for term in formula.terms:
        for number in (factor for factor in term if not codings[factor].levels):
            rest = tuple(factor for factor in term if factor != number)
            if rest and frozenset(rest) not in terms:
                raise InputError(
                    f"without {term_name(rest)}, the term {term_name(term)} would depend on where "
                    f"{number.name} is 0; add that, or write {term_name(term).replace(':', ' * ')}"
                )


def _products(formula: Formula, codings: Mapping[Factor, Coding]) -> list[list[Term]]:
    """For each term, the products of factors that make up its columns. As in R, a term also spans
    what it leaves without some of its categorical factors, unless another term does."""
    seen: set[frozenset[Factor]] = {frozenset()}
    every: list[list[Term]] = []
    for term in formula.terms:
        every.append([])
        categorical = [factor for factor in term if codings[factor].levels]
        for size in range(len(categorical), -1, -1):
            for dropped in combinations(categorical, size):
                rest = tuple(factor for factor in term if factor not in dropped)
                every[-1] += [rest] * (frozenset(rest) not in seen)
                seen.add(frozenset(rest))
    return every


class Design:
    """A formula for some groups.

    Attributes:
        matrix: The prior's columns, and last the offset. Row 0 is all zeros, and stands for a
            typical group in a new cluster.
        row: Each group's row of it. Equal groups share one, unless there are clusters.
        cluster: For each row, its cluster from 1 up; None where there are none.
        spans, membership: Each term's columns, as a slice and as a row of 0 and 1.
        reported: By name, each coefficient in its covariate's own units or as a difference from
            the reference level, as weights on the columns' coefficients.
        intercept: The weights that give the change from row 0 to where all of those are 0.
    """

    def __init__(
        self, formula: Formula, clusters: str | None, covariates: Covariates, labels: Any
    ) -> None:
        self.formula, self.clusters, self.covariates = formula, clusters, covariates
        if not len(used := np.flatnonzero(covariates.weights)):
            raise InputError("no group has any trials, so the formula has nothing to describe")

        def place(row: int) -> str:
            return f"group {int(used[row]) + 1 if labels is None else labels[used[row]]!r}"

        with_trials = covariates.take(used)
        factors = dict.fromkeys(factor for term in formula.terms for factor in term)
        self.codings = {factor: Coding(factor, with_trials, place) for factor in factors}
        _check_margins(formula, self.codings)
        self._products = _products(formula, self.codings)
        sizes = [sum(map(self._size, own)) for own in self._products]
        _check_size(sum(sizes))
        ends, self._learnt = np.cumsum(sizes, dtype=int).tolist(), dict[str, Any]()
        self.spans = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.size, self.membership = sum(sizes), np.eye(len(sizes)).repeat(sizes, axis=1)
        matrix = np.zeros((len(covariates.weights) + 1, self.size + 1))
        matrix[used + 1] = self.rows_for(with_trials, place, len(used))
        self._check_rank(matrix[used + 1, :-1])
        if len(empty := np.flatnonzero(covariates.weights == 0)):
            matrix[empty + 1] = [self._row_if_known(row) for row in empty.tolist()]
        self.matrix, self.row, self.cluster = matrix, np.arange(1, len(matrix)), None
        if clusters:
            _check_present(clusters, with_trials[clusters], place)
            names = np.array([as_level(cell) or "" for cell in covariates[clusters]])
            self.cluster = np.append(0, 1 + np.unique(names, return_inverse=True)[1])
        else:
            distinct, row = distinct_rows(matrix[1:])
            self.matrix, self.row = np.vstack([matrix[:1], distinct]), row + 1
        self.reported, self.terms_of, self.intercept = self._reported()

    def _size(self, factors: Term) -> int:
        return math.prod(len(self.codings[factor].labels) for factor in factors)

    def rows_for(self, columns: Columns, place: Place, count: int) -> np.ndarray:
        """The rows of `matrix` that groups with these covariates would have."""
        own = {factor: coding.for_prior(columns, place) for factor, coding in self.codings.items()}

        def crossed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return (left[:, :, None] * right[:, None]).reshape(count, -1)

        blocks = [reduce(crossed, map(own.__getitem__, p)) for term in self._products for p in term]
        offset = np.zeros((count, 1))
        for factor in self.formula.offsets:
            offset += _computed(factor, columns, self._learnt, place)
        return np.hstack([*blocks, offset])

    def _row_if_known(self, row: int) -> np.ndarray:
        """A group with no trials need not have covariates; it is then a typical one."""
        try:
            return self.rows_for(self.covariates.take([row]), str, 1)[0]
        except InputError:
            return np.zeros(self.size + 1)

    def _check_rank(self, columns: np.ndarray) -> None:
        """The prior alone would divide an effect between terms that say the same."""
        whole = np.hstack([np.ones((len(columns), 1)), columns])
        sizes, root = np.linalg.norm(whole, axis=0), np.asarray(np.linalg.qr(whole, mode="r"))
        left = np.pad(abs(np.diag(root)), (0, len(sizes) - len(root)))
        if not len(redundant := np.flatnonzero(left <= 1e-7 * sizes)):
            return
        first, names = redundant[0], [term_name(term) for term in self.formula.terms]
        owners = [
            n for n, span in zip(names, self.spans, strict=True) for _ in range(self.size)[span]
        ]
        if first >= len(columns):
            raise InputError(
                f"the formula has {self.size} coefficients and an intercept, which are more than "
                f"the {len(columns)} groups with trials can tell apart; leave "
                f"{owners[first - 1]!r} out"
            )
        shares = np.linalg.solve(root[:first, :first], root[:first, first])[1:]
        others = [n for n, share in zip(owners, shares, strict=False) if abs(share) > 1e-6]
        others = [name for name in dict.fromkeys(others) if name != owners[first - 1]]
        cause = f"it follows from {listed(others)}" if others else "it has too few distinct values"
        cause += ", or some combination of levels has no group" * (":" in owners[first - 1])
        raise InputError(f"the term {owners[first - 1]!r} is collinear: {cause}. Leave it out")

    def _plain_columns(self, factors: Term) -> Iterator[tuple[frozenset, str]]:
        """For the rows of the factors' Kronecker product: a key, and a name."""
        for labels in product(*(["", *self.codings[factor].labels] for factor in factors)):
            yield frozenset(filter(None, labels)), ":".join(filter(None, labels))

    def _reported(self) -> tuple[dict[str, np.ndarray], dict[str, Term], np.ndarray]:
        weights: dict[frozenset, np.ndarray] = defaultdict(lambda: np.zeros(self.size))
        names: dict[frozenset, tuple[str, Term]] = {}
        first = 0
        for term, products in zip(self.formula.terms, self._products, strict=True):
            for factors in products:
                block = reduce(np.kron, (self.codings[factor].to_prior for factor in factors))
                for (key, name), row in zip(self._plain_columns(factors), block, strict=True):
                    weights[key][first : first + len(row)] = row
                    names.setdefault(key, (name, term))
                first += block.shape[1]
        intercept = weights.pop(frozenset(), np.zeros(self.size))
        names.pop(frozenset(), None)
        return {names[key][0]: row for key, row in weights.items()}, dict(names.values()), intercept

    @property
    def to_reported(self) -> np.ndarray:
        return np.reshape([*self.reported.values()], (-1, self.size))

    def as_reported(self) -> Design:
        """With coefficients that are multiples of the reported ones, if there are as many."""
        if not len(self.reported) == self.size > 0:
            return self
        design, scales = copy.copy(self), np.linalg.norm(self.to_reported, axis=1)
        design.__dict__.pop("_digest", None)
        inverse = np.linalg.inv(self.to_reported / scales[:, None])
        design.matrix = np.hstack([self.matrix[:, :-1] @ inverse, self.matrix[:, -1:]])
        design.intercept = self.intercept @ inverse
        design.reported = dict(zip(self.reported, np.diag(scales), strict=True))
        return design

    @cached_property
    def _digest(self) -> str:
        own = [self.matrix, self.row, self.cluster, [(s.start, s.stop) for s in self.spans]]
        return digest.of_values([*own, self.reported])

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Design({self._digest})"


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort(matrix.T)
    is_new = np.append(True, np.diff(matrix[order], axis=0).any(axis=1))
    return matrix[order[is_new]], (is_new.cumsum() - 1)[np.argsort(order)]


@lru_cache(16)
def _design(text: str, clusters: str | None, covariates: Covariates, labels: Any) -> Design:
    return Design(parse_formula(text), clusters, covariates, labels)


def design_for(text: str, clusters: str | None, data: Counts) -> Design:
    """Beside the covariates, a formula can name the "trials", and the "group" and "arm" labels."""
    known = data.covariates or Covariates({}, data.weights, {})
    own = {"group": data.groups, "arm": data.arms, "trials": data.trials}
    own = {name: column for name, column in own.items() if column is not None}
    columns = {}
    for name in [*parse_formula(text).columns, *filter(None, [clusters])]:
        if name not in known and name not in own:
            there = f"they are {listed([*known])}" if known else "the data have none"
            raise InputError(
                f"there is no covariate {name!r}; {there}. Give them to Counts or to read as "
                "covariates="
            )
        columns[name] = known[name] if name in known else own[name]
    if "trials" in columns and "trials" not in known:
        each = None if is_traced(data) else np.reshape(data.trials, (-1, len(known.weights)))
        if each is None or (each != each[0]).any():
            raise InputError(
                "a formula can name the trials only where they are the same in every data set, and "
                "are not traced; otherwise give them as a covariate"
            )
        columns["trials"] = each[0].astype(float)
    labels = None if data.groups is None else tuple(data.groups)
    return _design(text, clusters, Covariates(columns, known.weights, known.references), labels)
