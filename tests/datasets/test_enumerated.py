import numpy as np

from pennylane_symreg.datasets import make_balance_scale, make_tic_tac_toe


def test_tic_tac_toe_matches_published_counts_and_board_symmetry():
    X, y = make_tic_tac_toe()
    diagonal_sums = np.einsum("nii->n", X)
    antidiagonal_sums = np.einsum("nii->n", X[:, ::-1])
    line_sums = np.column_stack([X.sum(axis=1), X.sum(axis=2), diagonal_sums, antidiagonal_sums])
    is_positive = y == y.max()
    np.testing.assert_array_equal(is_positive, (line_sums == 3).any(axis=1))

    unique_boards = np.unique(X, axis=0)
    assert len(unique_boards) == 958
    assert is_positive.sum() == 626
    rotated_boards = np.rot90(X, axes=(1, 2))
    np.testing.assert_array_equal(np.unique(rotated_boards, axis=0), unique_boards)


def test_balance_scale_matches_published_counts():
    X, y = make_balance_scale()
    _, class_counts = np.unique(y, return_counts=True)
    assert class_counts.tolist() == [288, 288]
    tips_left = X[:, 0] * X[:, 1] > X[:, 2] * X[:, 3]
    assert len(set(zip(tips_left, y, strict=True))) == 2
