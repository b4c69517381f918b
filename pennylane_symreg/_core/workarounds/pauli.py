"""Pauli sentences and rotations, in which exponentials and controlled gates are rewritten."""

from itertools import combinations

import pennylane as qp
from pennylane.pauli import PauliSentence, PauliWord

from ..types import Operator, Tensor

# A noise model selects gates by name, so these words get the gates that PennyLane would use.
_NAMED_ROTATIONS = {
    "X": qp.RX,
    "Y": qp.RY,
    "Z": qp.RZ,
    "XX": qp.IsingXX,
    "YY": qp.IsingYY,
    "ZZ": qp.IsingZZ,
}


def convert_to_pauli_sentence(observable: Operator) -> PauliSentence:
    """Return `observable` as a sum of Pauli words."""
    if observable.pauli_rep is not None:
        return observable.pauli_rep
    return qp.pauli_decompose(qp.matrix(observable), wire_order=observable.wires, pauli=True)


def has_commuting_words(sentence: PauliSentence) -> bool:
    """Return whether all words of `sentence` commute pairwise."""
    return all(left.commutes_with(right) for left, right in combinations(sentence, 2))


def build_pauli_rotation(word: PauliWord, angle: Tensor) -> Operator:
    """Return the gate exp(-i `angle` `word`)."""
    if not word:
        return qp.GlobalPhase(angle)
    letters = "".join(word.values())
    if letters in _NAMED_ROTATIONS:
        return _NAMED_ROTATIONS[letters](2 * angle, list(word))
    return qp.PauliRot(2 * angle, letters, list(word))
