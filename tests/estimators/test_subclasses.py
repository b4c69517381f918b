"""A subclass may define its circuit as a method."""

import numpy as np
import pennylane as qp
from sklearn.base import clone
from sklearn.datasets import load_iris

import pennylane_symreg as sr

X, y = load_iris(return_X_y=True)


class GainClassifier(sr.QNNClassifier):
    def __init__(self, gain=1.0):
        self.gain = gain
        super().__init__(
            circuit=self.apply_circuit, weight_shapes=(), steps=0, strength=0, init=[0.0]
        )

    def apply_circuit(self, x, w):
        qp.RY(self.gain * x[0] + w, 0)
        return qp.expval(qp.Z(0))


def test_multiclass_clone_binds_circuit_method_to_clone():
    model = clone(GainClassifier()).set_params(gain=2.0).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X)[:, 1], np.cos(2 * X[:, 0]), atol=1e-12)
