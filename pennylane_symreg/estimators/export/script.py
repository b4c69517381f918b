"""Export of a fitted model as a script that needs only PennyLane and NumPy."""

from collections.abc import Sequence
from functools import partial
from textwrap import indent

import numpy as np
from numpy.typing import ArrayLike

from ..._core.samples import cast_samples
from ..._core.validation import normalize_rows
from ...circuits import Ansatz, Circuit, Encoding
from ...circuits.capture.signature import CircuitSignature
from ...circuits.qcnn import QCNNLayout
from ...errors import TooLargeError
from ...symmetry.action import GroupAction, SignedAction
from ...training.preprocessing.stages import Preprocessor, format_literal, format_stage
from ...training.preprocessing.targets import ClassEncoder, TargetEncoder

_MAX_GROUP_TABLE_ENTRIES = 2**19

type _ModelParameters = tuple[np.ndarray, ArrayLike, ArrayLike]
"""The flat weights, the scale and the offset of one model."""

_SCRIPT_TEMPLATE = '''\
"""A trained model. `predict(X)` takes raw samples, like those that it was trained on."""

import numpy as np
import pennylane as qp

{fitted_values}
sample_shape = {sample_shape}
dtype = {dtype}
columns = {columns}


{circuit_source}

{stage_definitions}def prepare(X):
    if columns and hasattr(X, "columns") and list(X.columns) != columns:
        raise ValueError(f"X must have the columns {{columns}}, in that order.")
    if np.ma.is_masked(X) or (np.iscomplexobj(X) and dtype is float):
        raise ValueError("X has masked or complex entries. Pass real numbers.")
    X = np.asarray(X, dtype=dtype)
    if X.dtype == object:  # Such as a data frame of mixed types.
        X = X.astype(float)
    if X.shape[1:] != sample_shape or not len(X):
        raise ValueError(
            f"X has shape {{X.shape}}. Pass one or more samples of shape {{sample_shape}}."
        )
    if not np.isfinite(X).all():
        raise ValueError("X contains NaN or infinity. Drop or impute such values.")
{stage_calls}
    return X


def compute_outputs(features):
    return {outputs_expression}


{twirl_source}def decision_function(X):
    return {decision_expression} + offset


def predict(X):
    return {prediction_expression}
'''

_QNODE_TEMPLATE = """\
try:
    device = qp.device("lightning.qubit", wires={n_wires})
except ImportError:  # Lightning has no binary for this Python.
    device = qp.device("default.qubit", wires={n_wires})


@qp.qnode(device)
def circuit(x, weights):
{body}
"""

_USER_CIRCUIT_TEMPLATE = '''\
qnode = None  # The model contains no code. Assign the QNode that it was trained on.
weight_shapes = {weight_shapes}


def circuit(x, weights):
    """Run `qnode` on each sample, and concatenate the results of its measurements."""
    if qnode is None:
        raise ValueError("Set `qnode` to the circuit that this model was trained on.")
    sizes = [np.prod(shape, dtype=int) for shape in weight_shapes.values()]
    named_weights = {{}}
    for name, values in zip(weight_shapes, np.split(weights, np.cumsum(sizes))):
        named_weights[name] = values.reshape(weight_shapes[name])
    outputs = []
    for sample in x:
        results = qnode(**{{{data_name}: {sample_expression}}}, **named_weights)
        if not isinstance(results, (tuple, list)):
            results = [results]
        outputs.append(np.concatenate([np.ravel(result) for result in results]))
    return np.array(outputs){output_index}
'''

_TWIRL_TEMPLATE = """\
# The model is the average of `circuit` over this group. `circuit` alone is not the model.
indices = {indices}
signs = {signs}
offsets = {offsets}
characters = {characters}


def apply_group_element(X, element):
    flat_samples = np.reshape(np.asarray(X, dtype=dtype), (len(X), -1))
    transformed = flat_samples[:, indices[element]] * signs[element] + offsets[element]
    return transformed.reshape(np.shape(X))


def compute_twirled_outputs(X):
    features = prepare(X)
    terms = []
    for element in range(1, len(characters)):  # Element 0 is the identity.
        transformed_features = {features_expression}
        terms.append(characters[element] * compute_outputs(transformed_features))
    return (compute_outputs(features) + sum(terms)) / len(characters)


"""


def format_script(
    circuit_source: str,
    encoding: Encoding | None,
    preprocessor: Preprocessor,
    target_encoder: TargetEncoder,
    columns: list[str],
    group: GroupAction | None,
    models: Sequence[_ModelParameters],
) -> str:
    """Return source that defines `circuit`, `weights`, `prepare`, `decision_function`, `predict`.

    Args:
        circuit_source: Source code that defines `circuit`.
        encoding: The encoding of a built-in circuit, or None for a user's circuit.
        preprocessor: The fitted preprocessing, which becomes `prepare`.
        target_encoder: Maps decisions to predictions.
        columns: The column names that a data frame must have, if any.
        group: The group that the outputs are twirled over, if any.
        models: The weights, scale and offset of each model. There are several only if the target
            encoder is split.
    """
    fitted_values = _collect_fitted_values(target_encoder, models)
    assignments = [f"{name} = {format_literal(value)}" for name, value in fitted_values.items()]

    stage_definitions = []
    stage_calls = []
    for stage in _list_stages(preprocessor, encoding):
        definition, call = format_stage(stage)
        stage_definitions.append(f"{definition}\n\n")
        stage_calls.append(call)

    if group is None:
        twirl_source = ""
        outputs_call = "compute_outputs(prepare(X))"
    else:
        twirl_source = _format_twirl(group)
        outputs_call = "compute_twirled_outputs(X)"

    if target_encoder.is_split:
        outputs_expression = "np.stack([circuit(features, w) for w in weights], axis=1)"
        decision_expression = f"({outputs_call} * scale)"
        if fitted_values["scale"].ndim > 1:
            decision_expression += ".sum(axis=2)"
    else:
        outputs_expression = "circuit(features, weights)"
        decision_expression = f"np.dot({outputs_call}, scale)"

    return _SCRIPT_TEMPLATE.format(
        fitted_values="\n".join(assignments),
        sample_shape=preprocessor.input_shape,
        dtype=_format_dtype(preprocessor),
        columns=format_literal(columns),
        circuit_source=circuit_source,
        stage_definitions="".join(stage_definitions),
        stage_calls=_indent_lines(stage_calls),
        outputs_expression=outputs_expression,
        twirl_source=twirl_source,
        decision_expression=decision_expression,
        prediction_expression=_format_prediction(target_encoder),
    )


def format_layered_circuit(circuit: Circuit) -> str:
    """Return the source of a built-in circuit, gate by gate."""
    statements = _format_gates(circuit.ansatz, weight_format="weights[{}]", wire_format="{}")
    return _format_qnode(circuit, statements)


def format_qcnn_circuit(layout: QCNNLayout, circuit: Circuit) -> str:
    """Return the source of the QCNN `circuit`, with a function per distinct block of `layout`."""
    has_distinct_blocks = len(set(layout.blocks)) > 1
    definitions = {}
    table_rows = []
    for kind, layer, ansatz, wires, first_weight in layout.placements:
        name = kind
        if kind == "block" and has_distinct_blocks:
            name = f"block_{layer + 1}"
        statements = _format_gates(ansatz, weight_format="w[{}]", wire_format="wires[{}]")
        if not statements:
            statements = ["pass"]
        definitions[name] = f"def {name}(w, wires):\n{_indent_lines(statements)}"
        table_rows.append(f"({name}, {wires}, {first_weight}),")
    table = (
        "# Each block in time order, with its wires and the index of its first weight.\n"
        f"placements = [\n{_indent_lines(table_rows)}\n]"
    )
    loop = [
        "for apply_block, wires, first_weight in placements:",
        "    apply_block(weights[first_weight:], wires)",
    ]
    return "\n\n\n".join([*definitions.values(), table, _format_qnode(circuit, loop)])


def format_user_circuit(signature: CircuitSignature, needs_batch: bool) -> str:
    """Return the source of a `circuit` function that calls a user's QNode.

    Args:
        signature: The arguments and outputs of the QNode.
        needs_batch: Whether the QNode needs a batch axis even for one sample.
    """
    sample_expression = "sample"
    if needs_batch:
        sample_expression = "sample[None]"
    output_index = ""
    if signature.outputs[0] == 1:
        output_index = "[:, 0]"
    return _USER_CIRCUIT_TEMPLATE.format(
        weight_shapes=format_literal(signature.shapes),
        data_name=format_literal(signature.data_name),
        sample_expression=sample_expression,
        output_index=output_index,
    )


def _collect_fitted_values(
    target_encoder: TargetEncoder, models: Sequence[_ModelParameters]
) -> dict[str, np.ndarray]:
    """Return the script's arrays by name. They have a model axis if `target_encoder` is split."""
    fitted_values = {}
    if isinstance(target_encoder, ClassEncoder):
        fitted_values["classes"] = target_encoder.classes
    for index, name in enumerate(("weights", "scale", "offset")):
        values = np.array([parameters[index] for parameters in models])
        if not target_encoder.is_split:
            values = values[0]
        fitted_values[name] = values
    return fitted_values


def _list_stages(
    preprocessor: Preprocessor, encoding: Encoding | None
) -> Sequence[partial[np.ndarray]]:
    """Return the stages of `preprocessor` that the script's `prepare` applies, in order."""
    if preprocessor.dtype is not None:
        return [partial(cast_samples, dtype=preprocessor.dtype)]
    stages = preprocessor.list_stages()
    if not stages and encoding is not None and encoding.takes_amplitudes:
        return [partial(normalize_rows)]  # It raises for a sample of zeros, as the model does.
    return stages


def _format_dtype(preprocessor: Preprocessor) -> str:
    if preprocessor.dtype is not None:
        return "None"  # The stage `cast_samples` does the conversion.
    if preprocessor.takes_states:
        return "complex"
    return "float"


def _format_prediction(target_encoder: TargetEncoder) -> str:
    """Return the expression that the script's `predict` evaluates."""
    if not isinstance(target_encoder, ClassEncoder):
        target_shape = target_encoder.predict(np.zeros(target_encoder.n_total_decisions)).shape[1:]
        return f"decision_function(X).reshape({(-1, *target_shape)})"
    if target_encoder.n_total_decisions == 1:
        return "classes[(decision_function(X) > 0).astype(int)]"
    return "classes[decision_function(X).argmax(axis=1)]"


def _format_twirl(group: GroupAction) -> str:
    if not isinstance(group, SignedAction):
        raise ValueError(
            "This model is averaged over user-defined maps, which are code that cannot be "
            "exported. Use `save`, and pass the group again to `load`."
        )
    if not group.is_complete or group.table.indices.size > _MAX_GROUP_TABLE_ENTRIES:
        raise TooLargeError(f"The group {group.name!r} is too large for a script. Use `save`.")
    if group.on_features:
        features_expression = "apply_group_element(features, element)"
    else:
        features_expression = "prepare(apply_group_element(X, element))"
    return _TWIRL_TEMPLATE.format(
        indices=format_literal(group.table.indices),
        signs=format_literal(group.table.signs),
        offsets=format_literal(group.table.offsets),
        characters=format_literal(group.characters),
        features_expression=features_expression,
    )


def _format_qnode(circuit: Circuit, ansatz_statements: list[str]) -> str:
    """Return a QNode with the encoding of `circuit`, `ansatz_statements` and its measurement."""
    n_wires = circuit.ansatz.n_wires
    if circuit.encoding.takes_amplitudes:
        statements = [f"qp.AmplitudeEmbedding(x, wires=range({n_wires}), normalize=True)"]
    else:
        statements = _format_gates(
            circuit.encoding.ansatz, weight_format="x[..., {}]", wire_format="{}"
        )
    statements += ansatz_statements
    statements.append(f"return {_format_measurement(circuit)}")
    return _QNODE_TEMPLATE.format(n_wires=n_wires, body=_indent_lines(statements))


def _format_measurement(circuit: Circuit) -> str:
    readout_wires = list(circuit.readout)
    if circuit.outputs.sum_to_one:
        return f"qp.probs(wires={readout_wires})"
    if len(readout_wires) > 1:
        return f"qp.expval(qp.sum(*map(qp.Z, {readout_wires})) / {len(readout_wires)})"
    return f"qp.expval(qp.Z({readout_wires[0]}))"


def _format_gates(ansatz: Ansatz, *, weight_format: str, wire_format: str) -> list[str]:
    """Return one PennyLane statement for each gate, except for identities.

    Args:
        ansatz: The gates.
        weight_format: Formats the index of a weight as an expression, such as `"weights[{}]"`.
        wire_format: Formats the index of a wire as an expression.
    """
    statements = []
    for gate in ansatz.gates:
        if gate.name == "Identity":
            continue
        arguments = [weight_format.format(index) for index in gate.weights]
        if gate.coefficient != 1:
            arguments = [f"{float(gate.coefficient)!r} * {argument}" for argument in arguments]
        if gate.pauli_word is not None:
            arguments.append(repr(gate.pauli_word))
        wires = ", ".join(map(wire_format.format, gate.wires))
        arguments.append(f"wires=[{wires}]")
        statements.append(f"qp.{gate.name}({', '.join(arguments)})")
    return statements


def _indent_lines(lines: Sequence[str]) -> str:
    return indent("\n".join(lines), "    ")
