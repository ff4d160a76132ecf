"""A formula's terms, which formulaic parses, and the values of their factors.

Nothing is passed to `eval`: a factor is arithmetic on columns, and the few functions listed here.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import logit
lazy import formulaic
lazy from formulaic.transforms import TRANSFORMS

from jbb.data.covariates import as_level
from jbb.errors import InputError
from jbb.text.wording import listed

_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.USub: operator.neg}
_OPERATORS |= {ast.Mult: operator.mul, ast.Div: np.divide, ast.Pow: np.power}
_OPERATORS |= {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Eq: operator.eq}
_OPERATORS |= {ast.Gt: operator.gt, ast.GtE: operator.ge, ast.NotEq: operator.ne}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")},
    **{"sin": np.sin, "cos": np.cos, "logit": logit, "I": np.asarray, "offset": np.asarray},
}
# Those of formulaic's transforms that learn knots or moments from the data.
_LEARNT = ("bs", "cr", "poly", "center", "scale")
_FACTORS = ("C", "factor")
_MOST_SPLINES = 100
_LONGEST = 5_000  # characters


@dataclass(frozen=True)
class Factor:
    """A column, or an expression in columns."""

    name: str
    is_column: bool

    @property
    def text(self) -> str:
        """As a formula spells it."""
        if self.is_column:
            return self.name if self.name.isidentifier() else f"`{self.name}`"
        return f"{{{self.name}}}"

    @cached_property
    def _quoted(self) -> list[str]:
        return re.findall("`([^`]*)`", self.name)

    @cached_property
    def _tree(self) -> ast.expr:
        if self.is_column:
            return ast.Name(self.name)
        text = re.sub("`([^`]*)`", lambda m: f"_quoted{self._quoted.index(m[1])}", self.name)
        return ast.parse(text.replace("^", "**"), mode="eval").body

    def _column(self, node: ast.expr) -> str:
        name = ast.unparse(node)
        quoted = None if self.is_column else re.fullmatch(r"_quoted(\d+)", name)
        return self._quoted[int(quoted[1])] if quoted else name

    @property
    def function(self) -> str | None:
        return _function(self._tree) if isinstance(self._tree, ast.Call) else None

    @cached_property
    def columns(self) -> list[str]:
        def within(node: ast.AST) -> list[str]:
            if isinstance(node, ast.Name | ast.Attribute):
                return [self._column(node)]
            parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
            return [name for part in parts for name in within(part)]

        return within(self._tree)

    @property
    def reference(self) -> str | None:
        """The level that is named as in C(diet, "placebo")."""
        call: Any = self._tree
        further = [*call.args[1:], *call.keywords] if self.function in _FACTORS else []
        named = [n.value for own in further for n in ast.walk(own) if isinstance(n, ast.Constant)]
        return as_level(named[0]) if named else None

    def values(self, columns: Mapping[str, np.ndarray], learnt: dict[str, Any]) -> np.ndarray:
        """Levels as objects, or numbers with a column for each basis function. What the transforms
        have `learnt` is filled in by the first call, and used by later ones."""
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(_Evaluation(self, columns, learnt).of(self._tree))
        except InputError:
            raise
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{self.name} cannot be computed: {cause}") from None
        if values.dtype.kind in "Ob":
            return np.array([*map(as_level, values)], object)
        return values.astype(float).reshape(len(values), -1)


def _function(call: ast.Call) -> str:
    return ast.unparse(call.func).removeprefix("np.")


@dataclass(frozen=True)
class _Evaluation:
    factor: Factor
    columns: Mapping[str, np.ndarray]
    learnt: dict[str, Any] = field(default_factory=dict)

    def of(self, node: ast.expr) -> Any:
        match node:
            case ast.Name() | ast.Attribute():
                return self.columns[self.factor._column(node)]
            case ast.Constant(value):
                return float(value) if type(value) is int else value
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._number(left), self._number(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self.of(left), self.of(right))
            case ast.Call(_, [first, *_]) if _function(node) in _FACTORS:
                return np.asarray(self.of(first), object)
            case ast.Call(_, [first], []) if _function(node) in _FUNCTIONS:
                return _FUNCTIONS[_function(node)](self._number(first))
            case ast.Call(_, [first, *_]) if _function(node) in _LEARNT:
                return self._transformed(node, self._number(first))
        raise InputError(
            f"a formula cannot compute {self.factor.name}; it takes arithmetic, comparisons and "
            f"the functions {', '.join([*_FUNCTIONS, *_LEARNT, *_FACTORS])}"
        )

    def _number(self, node: ast.expr) -> np.ndarray:
        if (values := np.asarray(self.of(node))).dtype.kind not in "bif":
            shown = listed([str(cell) for cell in dict.fromkeys(values.ravel())], 3)
            raise InputError(f"{self.factor.name} needs numbers, and gets text: {shown}")
        return values.astype(float)

    def _transformed(self, call: ast.Call, x: np.ndarray) -> np.ndarray:
        name, given = _function(call), [*map(ast.literal_eval, call.args[1:])]
        options = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
        if any(type(x) is int and x > _MOST_SPLINES for x in (*given, *options.values())):
            raise InputError(f"{self.factor.name} has more than {_MOST_SPLINES} columns")
        # The natural splines would otherwise span the intercept too.
        usual = {"cr": {"constraints": "center"}, "bs": {"extrapolation": "raise"}}.get(name, {})
        state = self.learnt.setdefault(ast.unparse(call), {})
        low, high = state.get("lower_bound", -np.inf), state.get("upper_bound", np.inf)
        if (usual | options).get("extrapolation") == "raise" and ((x < low) | (x > high)).any():
            raise InputError(f"{self.factor.name} is defined only from {low:g} to {high:g}")
        basis = TRANSFORMS[name](x, *given, **usual | options, _state=state)
        return np.column_stack([*basis.values()]) if isinstance(basis, dict) else np.asarray(basis)


Term = tuple[Factor, ...]


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


@dataclass(frozen=True)
class Formula:
    """Its terms, main effects first. There is always an intercept."""

    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...]

    @property
    def columns(self) -> list[str]:
        factors = [*(factor for term in self.terms for factor in term), *self.offsets]
        return list(dict.fromkeys(name for factor in factors for name in factor.columns))

    def without(self, term: Term) -> str:
        """The text of the formula without this term, and those that contain it."""
        kept = [own for own in self.terms if not set(term) <= set(own)]
        every = [*kept, *zip(self.offsets)]
        return " + ".join(":".join(factor.text for factor in own) for own in every) or "1"


@lru_cache(64)
def _parsed(text: str) -> Formula:
    def refuse(cause: str) -> InputError:
        return InputError(f"the formula {text[:200]!r}: {cause}")

    bare = re.sub("`[^`]*`", "name", text)
    if "|" in bare:
        raise refuse("name the column of a random intercept by --clusters, or clusters=")
    if re.search(r"\S\s*~", bare):
        raise refuse("the counts are the response, so give just the part after ~")
    if len(text) > _LONGEST or bare.count("*") > 12 or re.search(r"(\*\*|\^)\s*\d\d", bare):
        raise refuse("it is too long, or has too many interactions")
    outside = bare
    while (flatter := re.sub(r"[({][^(){}]*[)}]", "#", outside)) != outside:
        outside = flatter
    if re.search(r"\w#?\s*(\^|\*\*)", outside):
        raise refuse("a power of a covariate is written I(dose ** 2), and a curve poly(dose, 2)")
    try:
        parsed: Any = formulaic.Formula(text)
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError) as error:
        raise refuse(str(error).partition("\n")[0].partition(". This")[0]) from None
    terms = [[(f.expr, f.eval_method.name) for f in term.factors] for term in parsed]
    if terms[:1] != [[("1", "LITERAL")]]:
        raise refuse("there is always an intercept, which the inner model's rate stands for")
    if any(kind == "LITERAL" for term in terms[1:] for _, kind in term):
        raise refuse("a number can only stand inside a function, as in I(2 * dose)")
    every = [tuple(Factor(name, kind == "LOOKUP") for name, kind in term) for term in terms[1:]]
    offsets = [term for term in every if any(factor.function == "offset" for factor in term)]
    if any(len(term) > 1 for term in offsets):
        raise refuse("an offset cannot be part of an interaction")
    return Formula(tuple(t for t in every if t not in offsets), tuple(t[0] for t in offsets))


def parse_formula(text: Any) -> Formula:
    if not isinstance(text, str):
        raise InputError(f"a formula is text, as in 'dose + batch', not {text!r}")
    return _parsed(text)
