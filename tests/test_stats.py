import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from pennylane_symreg.stats import (
    compare_folds,
    compare_paired,
    compare_rows,
    paper_test,
    summarize,
)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(2, 40), st.sampled_from(["less", "greater"]))
def test_paired_comparison_matches_scipy(seed, n_pairs, alternative):
    a, b = np.random.default_rng(seed).normal(size=(2, n_pairs))
    expected = scipy.stats.ttest_rel(a, b)
    expected_one_sided = scipy.stats.ttest_rel(a, b, alternative=alternative)

    result = compare_paired(a, b, confidence=0.9)
    one_sided_result = compare_paired(a, b, alternative=alternative)

    assert (result.low, result.high) == pytest.approx(expected.confidence_interval(0.9))
    assert result.p_value == pytest.approx(expected.pvalue)
    assert one_sided_result.p_value == pytest.approx(expected_one_sided.pvalue)


def test_summary_matches_closed_form():
    summary = summarize([1, 2, 3])

    assert (summary.mean, summary.std, summary.n) == (2, 1, 3)
    assert summary.high - 2 == pytest.approx(4.302653 / np.sqrt(3))


def test_single_value_has_undefined_std():
    summary = summarize([0.5])

    assert np.isnan(summary.std)
    assert f"{summary:.2f}" == "0.50"


def test_compare_folds_controls_false_positives_on_correlated_folds():
    # The correction assumes that any two scores have correlation 1 / n_folds.
    rng = np.random.default_rng(0)
    shared_noise = np.sqrt(0.2) * rng.normal(size=(400, 1))
    independent_noise = np.sqrt(0.8) * rng.normal(size=(400, 25))
    trials = shared_noise + independent_noise
    zeros = np.zeros(25)

    corrected = [compare_folds(scores, zeros, n_folds=5).p_value < 0.05 for scores in trials]
    uncorrected = [compare_paired(scores, zeros).p_value < 0.05 for scores in trials]

    assert 0.02 < np.mean(corrected) < 0.08
    assert np.mean(uncorrected) > 0.3


def cross_validate_nearest_mean(X, y, fold_indices):
    """Return whether each sample of `X` is classified as `y` while its fold is held out."""
    is_training_pair = fold_indices[:, None] != fold_indices
    decision_values = (X @ X.T * is_training_pair) @ y
    return decision_values * y > 0


def test_compare_rows_controls_false_positives_on_noise():
    rng = np.random.default_rng(0)
    y = np.resize([1, -1], 60)
    fold_indices = np.arange(60) // 12
    n_trials = 400
    n_false_positives = 0
    for _ in range(n_trials):
        # The two classifiers share three of their six features.
        X = rng.normal(size=(60, 9))
        a = cross_validate_nearest_mean(X[:, :6], y, fold_indices)
        b = cross_validate_nearest_mean(X[:, 3:], y, fold_indices)
        n_false_positives += compare_rows(a, b, y, alternative="greater").p_value < 0.05

    assert 0.015 < n_false_positives / n_trials < 0.075


def test_identical_predictions_give_nonzero_interval_width():
    result = compare_rows(np.ones(50), np.ones(50), np.arange(50) % 2)

    assert result.p_value == 1
    assert result.high == -result.low > 1 / 50


@pytest.mark.parametrize(
    ("paired", "outlier", "oracle"),
    [
        (True, 0, scipy.stats.ttest_rel),
        (True, 50, scipy.stats.wilcoxon),
        (False, 0, scipy.stats.ttest_ind),
        (False, 50, scipy.stats.mannwhitneyu),
    ],
)
def test_paper_test_selects_test_by_normality(paired, outlier, oracle):
    a, b = np.random.default_rng(1).normal(size=(2, 20))
    a[0] += outlier

    assert paper_test(a, b, paired=paired).p_value == pytest.approx(oracle(a, b).pvalue)


def test_unpaired_test_with_one_constant_set_matches_closed_form():
    # The pooled variance is 2 / 5, and the 97.5% quantile of t with 5 degrees of freedom is 2.5706.
    sem = np.sqrt(2 / 5 * (1 / 3 + 1 / 4))

    result = paper_test([1, 2, 3], [1, 1, 1, 1], paired=False)

    assert (result.test, result.n, result.difference) == ("two-sample t", 3, 1)
    assert (result.low, result.high) == pytest.approx((1 - 2.570582 * sem, 1 + 2.570582 * sem))
    assert result.p_value == pytest.approx(2 * scipy.stats.t.sf(1 / sem, 5))


@pytest.mark.parametrize(("difference", "expected_p_value"), [(0, 1), (2, 0)])
def test_unpaired_test_with_zero_variances(difference, expected_p_value):
    result = paper_test(np.ones(3) + difference, np.ones(4), paired=False)

    assert result.p_value == expected_p_value
    assert result.low == result.difference == result.high == difference


@pytest.mark.parametrize("compare", [compare_paired, paper_test])
def test_identical_runs_give_p_value_of_one(compare):
    assert compare([1, 2, 3], [1, 2, 3]).p_value == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: summarize([]), "empty"),
        (lambda: summarize([1, np.nan]), "NaN"),
        (lambda: summarize([1, 2], confidence=95), "fraction"),
        (lambda: compare_paired([1, 2], [1, 2, 3]), "same number"),
        (lambda: compare_paired([1, 2], [2, 2], alternative="better"), "greater"),
        (lambda: compare_folds([1, 2], [2, 2], n_folds=1), "n_folds"),
        (lambda: compare_rows([1, 0, 1], [0, 0, 1], [0, 0, 1]), "2 of every class"),
        (lambda: paper_test([1, 2], [1, 2]), "at least 3"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
