"""Plans and forecasts in words."""

from typing import Any

import pandas as pd

from jbb.text.display import Block, formatted, percents, probability
from jbb.text.tables import describe_priors


def _share(value: float) -> str:
    return f"{percents(value)[0]}%"


def of_plan(plan: Any) -> list[str]:
    lift = plan.target / plan.baseline - 1
    return [
        f"With {plan.trials:,} trials in each arm, a true change from {100 * plan.baseline:.4g}% "
        "to "
        f"{100 * plan.target:.4g}% (a lift of {100 * lift:.3g}%) is found {_share(plan.power)} of "
        "the "
        f"time. If the arms are in fact the same, a difference is found {_share(plan.false_alarm)} "
        "of the time.",
        f"Found means that the {100 * plan.level:g}% interval of the difference excludes 0, at one "
        "look after all the trials. Looking earlier as well raises the false alarms.",
    ]


def details(plan: Any) -> list[Block]:
    values = [f"{plan.trials:,}", _share(plan.power), _share(plan.false_alarm)]
    table = pd.DataFrame({"": values}, ["trials in each arm", "power", "false alarms"])
    return [table, f"Priors: {describe_priors(plan.models)}."]


def of_forecast(forecast: Any) -> list[str]:
    each = forecast.table["probability_wins"].sort_values(ascending=False)
    return [
        f"After {forecast.more:,} more {forecast.data.nouns.trials} in each arm, there will be a "
        f"winner with probability {probability(forecast.probability_winner)}: "
        + ", and ".join(f"{arm} with {probability(chance)}" for arm, chance in each.items())
        + f". A winner is best with a probability of at least {forecast.level:g}."
    ]


def forecast_details(forecast: Any) -> list[Block]:
    columns = {
        "probability_best": ("P(best) now", probability),
        "probability_wins": ("P(wins in the end)", probability),
    }
    return [formatted(forecast.table, columns), f"Priors: {describe_priors(forecast.models)}."]
