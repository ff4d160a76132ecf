import known
import numpy as np
import pytest
from scipy import special, stats

import jbb
from jbb.numerics.quadrature import Integral

ECZEMA = jbb.datasets.eczema()


def six(value):
    return pytest.approx(value, abs=1e-6)


def test_germination_has_the_textbook_dic_and_no_winner():
    result = jbb.compare(jbb.datasets.germination(), ["pooled", "separate"], priors="textbook")
    assert list(result.table["dic"]) == six([9.525571, 11.158615])
    assert list(result.table["p_d"]) == six([0.969061, 1.847068])
    assert list(result.table["log_evidence"]) == six([-5.797167, -6.976348])
    assert "DIC is inconclusive" in " ".join(repr(result).split())


def test_eczema_arm_by_arm():
    table = jbb.compare(ECZEMA, ["pooled", "hierarchical"], priors="textbook").table
    assert list(table["loo"]) == six([-12.506538, -14.552419, -18.195614, -17.529136])
    factors = table.xs("hierarchical", level="model")["bayes_factor"]
    assert (1 / factors["treatment"], factors["control"]) == pytest.approx((5.65, 4.32), abs=0.005)


def test_the_verdict_says_when_one_group_carries_it():
    result = jbb.compare(ECZEMA.arm("control"))
    truth = known.CASES["eczema control"]["log_evidence"]
    assert dict(result.table["log_evidence"]) == six({name: truth[name] for name in result.models})
    assert "Inconclusive" in result.findings[0]
    assert "Yes" in result.findings[1]
    assert "without Silny 2006 (0/10)" in result.findings[1]


def test_drinkers_have_excess_zeros_and_a_dic_for_all_but_the_last_model():
    result = jbb.compare(jbb.datasets.drinkers(), priors="textbook")
    table = result.table
    assert table.loc["zero_inflated", "log_evidence"] == six(-184.892520)
    assert "very strong" in result.findings[1]
    assert list(table.index[table["dic"].isna()]) == ["zero_inflated_hierarchical"]
    assert table.loc["zero_inflated", "p_d"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("name", ["one group", "all zeros", "all successes", "one trial a group"])
def test_data_that_cannot_tell_the_models_apart_get_no_winner(name):
    verdict = jbb.compare(known.counts(name)).verdict
    assert "cannot tell the models apart" in verdict
    assert "Yes" not in verdict


def test_prior_odds_move_the_probabilities():
    data, names = jbb.datasets.germination(), ["pooled", "hierarchical"]
    table = jbb.compare(data, names, prior_odds={"hierarchical": 9}).table
    odds = 9 * table.loc["hierarchical", "bayes_factor"]
    assert table.loc["hierarchical", "probability"] == pytest.approx(odds / (1 + odds))
    with pytest.raises(jbb.InputError, match="prior odds name 'poled'"):
        jbb.compare(data, names, prior_odds={"poled": 2})


def test_an_influential_group_is_left_out_exactly():
    y = np.array([300, 310, 295, 305, 290, 600])
    result = jbb.compare(jbb.Counts(y, 1000), ["pooled", "hierarchical"])
    scores = result.pointwise
    assert scores["hierarchical"].iloc[-1] == pytest.approx(-14.21, abs=0.005)
    for name, model in result.models.items():
        rest = jbb.evidence(model, jbb.Counts([np.delete(y, i) for i in range(6)], 1000))
        truth = result.table.loc[name, "log_evidence"] - rest.log_evidence
        assert list(scores[name]) == pytest.approx(truth, abs=3e-6)
    error = stats.sem(scores["pooled"] - scores["hierarchical"]) * 6
    assert result.table.loc["pooled", "loo_se"] == pytest.approx(error)


def test_a_node_that_peaks_at_its_edge_does_not_spoil_the_leave_one_out_error():
    masses = np.stack([-0.5 * np.linspace(-8, 8, 32) ** 2, np.linspace(0, -900, 32)], axis=1)
    inner = (masses - special.logsumexp(masses, axis=0)).repeat([31, 1], axis=1)[..., None]
    outer = -0.5 * np.linspace(-8, 8, 32)[:, None] ** 2
    outer[-1] = -400
    integral = Integral(0.0, log_shares=(outer - special.logsumexp(outer), inner))
    log_mean, error = integral.reweighted(np.zeros(inner.shape))
    assert (log_mean[0], error[0]) == six((0, 0))


def test_labels_stay_text():
    labels = ["a", "b", "c", "d", "e", "<b>x</b>\x1b[31m"]
    control = ECZEMA.arm("control")
    result = jbb.compare(jbb.Counts(control.successes, control.trials, groups=labels))
    assert "&lt;b&gt;x" in result._repr_html_()
    assert "<b>x</b>" in repr(result)
    assert "\x1b" not in repr(result)
