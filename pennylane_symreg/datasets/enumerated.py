"""Two classic tasks with exact symmetries, each enumerated from its rules."""

from itertools import product

import numpy as np

_CELLS = np.arange(9).reshape(3, 3)
_DIAGONALS = [_CELLS.diagonal(), np.fliplr(_CELLS).diagonal()]
_WINNING_LINES = np.array([*_CELLS, *_CELLS.T, *_DIAGONALS])


def make_tic_tac_toe() -> tuple[np.ndarray, np.ndarray]:
    """List the 958 boards at which a game of tic-tac-toe can end, if X moves first.

    The label is invariant under rotations and reflections of the board, which is the group
    `"rotations+mirror"`. The list is closed under that group, so hold out entire orbits for an
    unbiased test.

    Returns:
        `X`, of shape `(958, 3, 3)`, with 1 for X, -1 for O and 0 for an empty cell; and `y`, which
        is 1 if X has won, and otherwise -1.

    Examples:
        >>> X, y = make_tic_tac_toe()
        >>> X.shape, int((y == 1).sum())
        ((958, 3, 3), 626)
    """
    boards = np.array(list(product((1, -1, 0), repeat=9)))
    line_sums = boards[:, _WINNING_LINES].sum(axis=2)
    x_won = (line_sums == 3).any(axis=1)
    o_won = (line_sums == -3).any(axis=1)
    x_moved_last = boards.sum(axis=1) == 1
    o_moved_last = boards.sum(axis=1) == 0
    is_full = boards.all(axis=1)

    # The player who ends the game has moved last, and only X can fill the board.
    is_ended_by_x = x_moved_last & ~o_won & (x_won | is_full)
    is_ended_by_o = o_moved_last & o_won & ~x_won
    is_final = is_ended_by_x | is_ended_by_o
    X = boards[is_final].reshape(-1, 3, 3)
    y = np.where(x_won[is_final], 1, -1)
    return X, y


def make_balance_scale() -> tuple[np.ndarray, np.ndarray]:
    """List the 576 loads that tip a balance, with weights and distances from 1 to 5.

    Swapping a weight and its distance preserves the label, and swapping the arms flips it. That
    group is `FeatureGroup([[1, 0, 2, 3], [2, 3, 0, 1]], flips_label=[False, True])`.

    Returns:
        `X`, whose columns are the left weight, the left distance, the right weight and the right
        distance; and `y`, which is 1 if the left arm goes down, and otherwise -1.

    Examples:
        >>> X, y = make_balance_scale()
        >>> X.shape, X[0], int(y[0])
        ((576, 4), array([1, 1, 1, 2]), -1)
    """
    X = np.array(list(product(range(1, 6), repeat=4)))
    left_torque = X[:, 0] * X[:, 1]
    right_torque = X[:, 2] * X[:, 3]
    y = np.sign(left_torque - right_torque)
    is_unbalanced = y != 0
    return X[is_unbalanced], y[is_unbalanced]
