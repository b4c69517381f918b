"""`load`: read any file that a `save` method wrote."""

from typing import Any

from .._core.storage import PathLike, read_file
from .._core.types import QuantumFunction
from ..errors import StorageError
from ..symmetry.features import FeatureGroup
from .base import Estimator


def load(
    path: PathLike, *, circuit: QuantumFunction | None = None, symmetry: FeatureGroup | None = None
) -> Any:
    """Read a fitted model, a search or a symmetry that its `save` method wrote.

    Loading never runs code from the file.

    Args:
        path: The file.
        circuit: The QNode, if the model was trained on a user's circuit. It must give the outputs
            that were stored with the model.
        symmetry: The `FeatureGroup`, if its maps do more than reorder, negate and offset features.

    Raises:
        StorageError: If the file is damaged, was not written by this package, or has a newer
            format.

    Examples:
        >>> import pathlib, tempfile
        >>> import pennylane_symreg as sr
        >>> X, y = [[0.0], [0.2], [2.0], [2.2]], ["low", "low", "high", "high"]
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "model.npz")
        ...     sr.QNNClassifier(random_state=0).fit(X, y).save(path)
        ...     sr.load(path).predict([[0.1], [2.1]]).tolist()
        ['low', 'high']
    """
    value = read_file(path)
    if isinstance(value, Estimator):
        value._attach_circuit(circuit)
        value._attach_maps(symmetry)
    elif not hasattr(value, "save"):
        raise StorageError(
            f"{path} holds no model, search or symmetry. If it is part of a checkpoint, pass its "
            "directory as `checkpoint=` and call `fit`."
        )
    elif circuit is not None or symmetry is not None:
        raise ValueError("This file holds no model. Leave out `circuit` and `symmetry`.")
    return value
