"""Which columns are the groups and the arms of one analysis, as all the rows show."""

import shlex
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jbb.errors import InputError
from jbb.io.columns import ANALYSIS_NAMES, ARM_OR_GROUP_NAMES, DATA_SET_NAMES, Columns, plain
from jbb.io.labels import Labels, are_distinct, combinations, group_columns, shared_column
from jbb.io.layout import Layout
from jbb.io.splits import is_suspect, pool_option, splitting_columns
from jbb.limits import MOST_ANALYSES
from jbb.text.wording import listed


def are_files_arms(
    files: str, names: list[str], labels_of: Callable[[str], Labels], layout: Layout
) -> bool:
    """Where nothing else is an arm, and each file has groups of its own.

    Args:
        layout: The one in which the column `files` has no role.
    """
    if layout.arm or len(layout.parts) > 1 or plain(layout.group or "") in ARM_OR_GROUP_NAMES:
        return False
    if layout.has("outcome") and not layout.group:
        return bool(shared_column(layout.passed_over(names, [files]), labels_of, files))
    return labels_of(files).distinct < len(labels_of(files).codes)


def with_shared_groups(
    names: list[str], labels_of: Callable[[str], Labels], layout: Layout, columns: Columns
) -> Layout:
    """The layout of single trials, with groups from a column that the arms share if it had none."""
    arm = None if layout.group else layout.arm
    # Variants were taken for the groups only for want of others.
    if layout.group and plain(layout.group) in ARM_OR_GROUP_NAMES and not layout.arm:
        arm = layout.group if columns.arm is None else None
    if not arm or not layout.has("outcome") or columns.group is not None:
        return layout
    group = shared_column(layout.passed_over(names, [arm]), labels_of, arm)
    return replace(layout, group=group, arm=arm) if group else layout


def groups_of_one_analysis(
    names: list[str],
    labels_of: Callable[[str], Labels],
    rows: int,
    layout: Layout,
    columns: Columns,
    covariates: list[str],
) -> list[str]:
    """The columns that label the groups; refuses a table that holds several analyses."""
    groups = group_columns(names, labels_of, layout, columns)
    used = [*groups, *([layout.arm] if layout.arm else [])]
    pooled = [name for name in layout.pooled if name in names and name not in used]
    if others := layout.passed_over(names, used + covariates):
        units = combinations([labels_of(name) for name in used + pooled + covariates], rows)
        if splits := splitting_columns(others, labels_of, units, bool(groups), layout, columns):
            own = labels_of(splits[0])
            values = sorted(own.names.take(np.unique(own.codes)).to_pylist())
            raise InputError(
                f"column {splits[0]!r} tells apart rows that may be different analyses, models or "
                f"arms ({listed(values, 3)}). {_advice(splits, values, layout, columns)}"
                + ". It can also be a term of the formula"
                * bool(covariates)
            )
    # Pooled rows keep labels of their own, by which their arms are matched.
    stay_apart = pooled and not layout.has("outcome") and columns.group != ""
    if stay_apart and not are_distinct([labels_of(name) for name in used], rows):
        return groups + pooled
    return groups


def _advice(splits: list[str], values: list[str], layout: Layout, columns: Columns) -> str:
    """Only the readings that could be right: outcomes are no arms, and no strata either."""
    name, pool = splits[0], pool_option(splits, layout)
    by, where = shlex.quote(name), shlex.quote(f"{name}={values[0]}")
    advice = f"Give --by {by} for a result each, or --where {where} for one"
    if len(values) > MOST_ANALYSES // 10 or plain(name) in DATA_SET_NAMES:
        advice += f"; for many data sets use `jbb screen --by {by}`"
    if layout.arm and layout.group and plain(name) in ("sample", "file"):
        each = f"--by {shlex.quote(layout.group)} --arm {shlex.quote(layout.arm)}"
        return f"To test each {layout.group} across the samples, use `jbb screen {each}`"
    if plain(name) in ANALYSIS_NAMES:
        return advice + f"; only if they are one data set, give {pool}" * (
            plain(name) in DATA_SET_NAMES
        )
    if not layout.arm and len(layout.parts) == 1:
        advice = f"Give --arm {by} if they are to be compared. If not, g{advice[1:]}"
    if is_suspect(name, columns):
        return f"{advice}; only if they belong in one data set, give {pool}"
    return f"{advice}; if they are strata of one data set, with no trial in two, give {pool}"
