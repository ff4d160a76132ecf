"""One question asked of many data sets, with a false discovery rate."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow.compute as pc

import jbb
from jbb.analysis.screen_effects import EffectScreen
from jbb.analysis.screen_parts import as_frame, in_order, screen_parts
from jbb.analysis.screen_variation import VariationScreen
from jbb.arguments import between, flag
from jbb.errors import ConvergenceWarning, InputError
from jbb.io.columns import ANY_ARM, Columns, with_options
from jbb.io.parts import compares_arms, key_names, open_parts
from jbb.learning.options import checked_shares
from jbb.learning.questions import Question
from jbb.models.standard import Models
from jbb.priors.batch_mixture import KEY, BatchMixture
from jbb.runtime.progress import progress_bar
from jbb.text.screen import NOT_CONVERGED
from jbb.text.wording import plural


def screen(
    source: Any,
    by: str | Sequence[str] = (),
    models: Models | None = None,
    *,
    reference: str | None = None,
    against: float | None = None,
    concentration: float | None = None,
    paired: bool | None = None,
    level: float = 0.95,
    priors: str | Mapping[str, Any] | None = None,
    shares: Mapping[str, float] | Sequence[float] | None = None,
    learn_prior: bool | None = None,
    scheduler: Any = None,
    progress: bool = True,
    columns: Columns | Sequence[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Which data sets of a long table differ between two arms (`arm=`), differ from a rate
    (`against=`), or else vary between their groups? A row for each, sorted by its key.

    Args:
        source: As for `read`, or a Dask frame; a row for each group, in any order.
        by: The column or columns that tell the data sets apart. Methylation calls need none.
        models: For variation, as for `compare`; by default pooled and hierarchical.
        reference: By default the arm whose name marks it as the control.
        concentration: Of the beta-binomial, in place of one that is learnt from replicates.
        paired: By default, groups that both arms have are pairs.
        priors: Those in an earlier result's `attrs`; or, for variation, as for `compare`.
        shares: The null's and the others' shares of the batch. By default they are learnt.
        learn_prior: Whether to learn the prior on the rate, even if one is given, or not at all.
        scheduler: The address of a Dask scheduler, or a client, whose workers do the work.
        progress: Whether a long run shows a bar on a terminal.
        options: Which columns hold the counts and the `arm`, as for `read`.

    The result's `attrs` hold the `priors` and `shares` that were used, in the form that these
    arguments take. docs/screens.md defines the columns.

    >>> import pandas as pd, jbb
    >>> frame = pd.DataFrame({"test": list("aabb"), "y": [15, 16, 4, 26], "n": 30})
    >>> result = jbb.screen(frame, by="test")
    >>> result.loc[result.q_value <= 0.05, "test"].tolist()
    ['b']
    """
    columns, by = with_options(columns, options), key_names(by)
    if not columns.arm and (reference is not None or paired is not None):
        columns = replace(columns, arm=ANY_ARM)
    has_arms = compares_arms(by, columns)
    given = dict(priors) if isinstance(priors, Mapping) else {}
    mixture = BatchMixture.parsed(str(given.pop(KEY))) if KEY in given else None
    plan: EffectScreen | VariationScreen
    if has_arms or against is not None:
        concentration = given.pop("concentration", concentration)
        if has_arms and against is not None:
            raise InputError("give --arm or --against, not both; to test each arm, add it to --by")
        is_set = isinstance(priors, str) or given.pop("priors", "default") != "default"
        if models is not None or given or is_set or learn_prior is False:
            raise InputError(
                "a screen for an effect has its own model, and learns its prior; it takes only the "
                f"{KEY} that an earlier one printed, or a concentration"
            )
        held = checked_shares(Question.labels, shares)
        plan = EffectScreen(
            None if against is None else between(against, "against", 0, 1),
            None if reference is None else str(reference),
            None if concentration is None else between(concentration, "concentration", 0),
            None if paired is None else flag(paired, "paired"),
            between(level, "level", 0, 1),
            mixture,
            None if held is None else between(held[1], "the share of effects", 0, 1),
        )
    elif concentration is not None or reference is not None or paired is not None:
        raise InputError("concentration, reference and paired need --arm, apart from --by")
    else:
        rest = (given or None) if mixture else priors
        plan = VariationScreen.of(models, rest, mixture, shares, learn_prior)
    with open_parts(source, by, columns, scheduler, progress) as parts:
        with progress_bar("Learning", None, shown=progress):
            plan.prepare(parts)
        if taken := {*plan.names} & {*parts.map(lambda part: part.keys.column_names)[0]}:
            raise InputError(f"the result has a column {min(taken)!r} of its own; rename that key")
        results = screen_parts(parts, plan.arrange, plan.analyse, plan.computed, progress)
        reading = parts.reading
    del parts
    labels, outputs = in_order(results)
    attrs = plan.finish(outputs)
    if short := pc.sum(pc.equal(outputs["status"], NOT_CONVERGED)).as_py():
        warnings.warn(
            f"the evidence has not converged for {plural(short, 'data set')}; see `status` and "
            "`error`. None of them counts as a discovery.",
            ConvergenceWarning,
            stacklevel=2,
        )
    frame = as_frame(labels, {name: outputs.pop(name) for name in plan.names})
    frame.attrs = attrs | {
        "keys": labels.column_names,
        "reading": reading,
        "version": jbb.__version__,
    }
    return frame
