"""The conclusions of a `StrengthStudy` on synthetic scores, and the unrelated S."""

import numpy as np
import pytest
import scipy.stats

from pennylane_symreg.plots.style import create_panels
from pennylane_symreg.selection import StrengthStudy, unrelated_symmetry
from pennylane_symreg.symmetry import pauli_symmetry, permutation_symmetry

NOISE = 0.1 * np.random.default_rng(0).normal(size=(2, 2, 400))
LABELS = np.repeat(["a", "b"], [100, 300])


def build_study(penalty_gains, control_gains=(0, 0)):
    baseline = np.linspace(0.5, 0.8, 400)
    gains = np.array([penalty_gains, control_gains])
    penalty_scores, control_scores = baseline + gains[..., None] + NOISE
    scores = {"symmetry": penalty_scores, "weight decay": control_scores}
    return StrengthStudy(
        strengths=(0.1, 1.0), y=LABELS, baseline=baseline, scores=scores, level=0.05, n_splits=5
    )


@pytest.mark.parametrize(
    ("penalty_gains", "control_gains", "expected_strength", "expected_text"),
    [
        ((0, 0.005), (0, 0), 0, "No evidence that the penalty helps: use strength 0."),
        ((0, -0.1), (0, 0), 0, "hurts at strength 1."),
        ((0, 0), (0.1, 0), 0, "beat strength 0 by themselves: weight decay"),
        ((0.05, 0.1), (0, 0), 1.0, "points to the symmetry"),
        ((0.1, 0.05), (0, 0.1), 0.1, "does not beat weight decay"),
    ],
)
def test_verdict_matches_gains(penalty_gains, control_gains, expected_strength, expected_text):
    study = build_study(penalty_gains, control_gains)

    assert study.best_params == {"strength": expected_strength, "normalize": True}
    assert expected_text in study.verdict
    assert study.verdict in repr(study)


def test_interval_accounts_for_class_balance_overlap_and_grid_size():
    class_a_gains, class_b_gains = np.split(0.1 + NOISE[0, 0], [100])
    welch_test = scipy.stats.ttest_ind(class_a_gains, -class_b_gains, equal_var=False)
    low, high = welch_test.confidence_interval(1 - 0.05)

    row = build_study((0.1, 0)).table()[1]

    assert row["gain"] == pytest.approx((low + high) / 4)
    assert row["high"] - row["low"] == pytest.approx(1.5**0.5 * (high - low) / 2)


def test_plot_shows_gain_per_strength():
    _, axes = create_panels()
    ax = build_study((0.1, -0.2)).plot(axes[0, 0])

    penalty_line = ax.containers[0][0]
    np.testing.assert_allclose(penalty_line.get_ydata().tolist(), [0.1, -0.2], atol=0.02)


@pytest.mark.parametrize("symmetry", [pauli_symmetry("XIZ"), permutation_symmetry([1, 2, 0, 3])])
def test_unrelated_symmetry_preserves_spectrum_and_changes_basis(symmetry):
    S = symmetry.matrix()
    unrelated = unrelated_symmetry(symmetry, seed=3).matrix()

    np.testing.assert_allclose(np.poly(unrelated), np.poly(S), atol=1e-8)
    np.testing.assert_allclose(unrelated @ unrelated.conj().T, np.eye(len(S)), atol=1e-12)
    assert np.linalg.norm(S @ unrelated - unrelated @ S) > 0.5
