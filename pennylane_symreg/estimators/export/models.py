"""Format a fitted model as a Python script or as an OpenQASM program."""

import numpy as np
from numpy.typing import ArrayLike

from ..._core.validation import REAL_KINDS, validate_array
from ...circuits import Circuit
from ...training.preprocessing.targets import ClassEncoder
from ..prediction import Predictor
from . import qasm, script


def format_model_script(predictor: Predictor, circuit_source: str, feature_names: list[str]) -> str:
    """Return a model as a script in plain PennyLane.

    Args:
        predictor: The fitted model.
        circuit_source: The definition of its `circuit(x, weights)`.
        feature_names: The columns that it was fitted on, if they had names.
    """
    config = predictor.config
    circuit = predictor.create_trainable(None)
    parameters = [
        (circuit.flatten_weights(weights), scale, offset)
        for weights, scale, offset in predictor.parameters
    ]
    return script.format_script(
        circuit_source,
        config.circuit.encoding,
        config.preprocessor,
        config.target_encoder,
        feature_names,
        config.symmetry.twirled_group,
        parameters,
    )


def format_model_qasm(predictor: Predictor, sample: ArrayLike | None) -> str:
    """Return the circuit of `predictor` as OpenQASM 3, for one raw `sample` or else for any."""
    config = predictor.config
    target_encoder = config.target_encoder
    if target_encoder.is_split:
        raise ValueError(
            "This model has a circuit for each class or target. Export each of `estimators_`."
        )
    ((weights, scale, offset),) = predictor.parameters
    notes = [qasm.format_note("scale", scale), qasm.format_note("offset", offset)]
    if isinstance(target_encoder, ClassEncoder):
        notes.append(qasm.format_note("classes", target_encoder.classes))
        if target_encoder.n_total_decisions > 1:
            notes.append("The class is that of the largest decision.")
        else:
            notes.append("The class is the second, if the decision is above 0.")

    if sample is not None:
        raw_sample = validate_array(sample, "sample", kinds=REAL_KINDS + "c")
        (features,) = config.preprocessor(raw_sample[None])
        circuit = predictor.create_trainable(None)
        return qasm.format_program(circuit.record_sample(features, weights), circuit.wires, notes)
    if not isinstance(config.circuit, Circuit):
        raise ValueError("Your own circuit may compute its gates from the data. Pass `sample=`.")
    has_phases = config.preprocessor.takes_states
    return qasm.format_program_with_inputs(config.circuit, np.asarray(weights), has_phases, notes)
