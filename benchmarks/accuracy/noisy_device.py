"""A PennyLane device with the routing and the calibrated noise of an IBM backend.

Circuits are transpiled as for `qiskit.remote`, and scheduled as late as possible. The gate, idle
and read-out errors are those of Aer's model of the backend. Aer itself is too slow for thousands of
images on ten wires, so this module contracts Pauli transfer matrices instead, and holds each qubit
only from its first two-qubit gate to its last. `tests/hardware/test_noisy_device.py` compares both.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import pennylane as qp
from qiskit.quantum_info import PTM
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay
from qiskit_aer.noise import thermal_relaxation_error
from qiskit_aer.noise.device import basic_device_gate_errors

from pennylane_symreg.hardware.ibm_circuits import build_template, collect_angles, transpile_tape

CHUNK_SIZE = 16
ZERO_STATE = np.array([1.0, 0, 0, 1])  # The expectation values of I, X, Y and Z.
OUTCOME_PROJECTORS = np.array([[1, 0, 0, 1], [1, 0, 0, -1]]) / 2
IDENTITY = np.eye(4)[None]


class Block(NamedTuple):
    """A channel on two qubits, with one 16x16 matrix for all samples or for each."""

    qubits: tuple[int, int]
    matrices: np.ndarray


class NoisyDevice(qp.devices.Device):
    """Samples from `backend`'s noise model, with each error applied `noise_scale` times."""

    def __init__(self, backend, wires, *, noise_scale=1, seed=0):
        super().__init__(wires=wires)
        self.remote = qp.device("qiskit.remote", wires=wires, backend=backend, seed_transpiler=seed)
        self.target = backend.target
        self.noise_scale = noise_scale
        self.rng = np.random.default_rng(seed)
        self.gate_errors = load_gate_errors(backend)
        self.channels = {}

    def preprocess_transforms(self, execution_config=None):
        return qp.CompilePipeline(
            qp.transforms.split_non_commuting,
            qp.devices.preprocess.decompose(stopping_condition=self.remote.stopping_condition),
            qp.transforms.broadcast_expand,
        )

    def execute(self, circuits, execution_config=None):
        sampling_tapes = [
            tape.copy(
                operations=tape.operations + tape.diagonalizing_gates, measurements=[qp.sample()]
            )
            for tape in circuits
        ]
        indices_by_template = defaultdict(list)
        for index, tape in enumerate(sampling_tapes):
            indices_by_template[build_template(tape, is_parametrized=True)].append(index)
        results = [None] * len(circuits)
        for indices in indices_by_template.values():
            distributions = self.compute_probabilities([sampling_tapes[index] for index in indices])
            for index, probabilities in zip(indices, distributions, strict=True):
                results[index] = self.sample_measurements(circuits[index], probabilities)
        return tuple(results)

    def schedule_circuit(self, tape):
        """Return the routed circuit of `tape`, with a delay wherever a qubit is idle."""
        circuit = transpile_tape(self.remote, tape, is_parametrized=True)
        passes = [ALAPScheduleAnalysis(target=self.target), PadDelay(target=self.target)]
        return PassManager(passes).run(circuit)

    def compute_probabilities(self, tapes):
        """Return the distribution over all wires, for `tapes` that differ only in their angles."""
        circuit = self.schedule_circuit(tapes[0])
        used_indices = [parameter.index for parameter in circuit.parameters]
        parameter_values = collect_angles(tapes, is_parametrized=True)[:, used_indices]
        gates, measured_qubits = list_gates(circuit, parameter_values)
        chunks = []
        for start in range(0, len(tapes), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            blocks, final_channels = self.fuse_gates(gates, chunk)
            readouts = {
                qubit: self.build_readout(qubit) @ final_channels[qubit]
                for qubit in measured_qubits
            }
            probabilities = contract_blocks(blocks, readouts)
            shape = (len(tapes[chunk]), probabilities.shape[1])
            chunks.append(np.broadcast_to(probabilities, shape))
        return np.concatenate(chunks)

    def fuse_gates(self, gates, chunk):
        """Return blocks for the samples in `chunk`, and each qubit's channel after its last one."""
        pending = defaultdict(lambda: IDENTITY)
        blocks = []
        last_block_indices = {}
        for operation, qubits, angles in gates:
            if angles is not None:  # RZ is a change of frame, and has no error.
                pending[qubits[0]] = build_rz_channels(angles[chunk]) @ pending[qubits[0]]
                continue
            channel = self.get_channel(operation, qubits)
            if len(qubits) == 1:
                pending[qubits[0]] = channel @ pending[qubits[0]]
                continue
            low, high = sorted(qubits)
            factors = (pending.pop(low, IDENTITY), pending.pop(high, IDENTITY))
            matrices = channel @ np.einsum("nab,ncd->nacbd", *factors).reshape(-1, 16, 16)
            index = last_block_indices.get(low)
            if index is not None and index == last_block_indices.get(high):
                blocks[index] = Block((low, high), matrices @ blocks[index].matrices)
            else:
                last_block_indices |= dict.fromkeys(qubits, len(blocks))
                blocks.append(Block((low, high), matrices))
        return blocks, pending

    def get_channel(self, operation, qubits):
        """Return the transfer matrix of a noisy gate or a delay, with the lower qubit first."""
        key = (operation.name, qubits, *operation.params)
        if key not in self.channels:
            self.channels[key] = self.build_channel(operation, qubits)
        return self.channels[key]

    def build_channel(self, operation, qubits):
        if operation.name == "delay":
            properties = self.target.qubit_properties[qubits[0]]
            t2 = min(properties.t2, 2 * properties.t1)
            error = thermal_relaxation_error(properties.t1, t2, operation.duration * self.target.dt)
        else:
            error = self.gate_errors.get((operation.name, qubits))
        matrix = PTM(operation).data.real
        if error is not None:
            error_matrix = PTM(error.to_quantumchannel()).data.real
            matrix = np.linalg.matrix_power(error_matrix, self.noise_scale) @ matrix
        if qubits[0] < qubits[-1]:  # In Qiskit, a gate's last qubit is the most significant.
            return matrix.reshape(4, 4, 4, 4).transpose(1, 0, 3, 2).reshape(16, 16)
        return matrix

    def build_readout(self, qubit):
        """Return the map from a qubit's Pauli expectation values to its outcome probabilities."""
        error = self.target["measure"][qubit,].error
        confusion = np.array([[1 - error, error], [error, 1 - error]])
        return np.linalg.matrix_power(confusion, self.noise_scale) @ OUTCOME_PROJECTORS

    def sample_measurements(self, tape, probabilities):
        probabilities = probabilities.clip(0)
        shots = tape.shots.total_shots
        outcomes = self.rng.choice(len(probabilities), shots, p=probabilities / probabilities.sum())
        bits = (outcomes[:, None] >> np.arange(len(self.wires))[::-1]) & 1
        values = [
            measurement.process_samples(bits, self.wires) for measurement in tape.measurements
        ]
        if len(values) == 1:
            return values[0]
        return tuple(values)


@cache
def load_gate_errors(backend):
    errors = basic_device_gate_errors(target=backend.target)
    return {(name, tuple(qubits)): error for name, qubits, error in errors}


def list_gates(circuit, parameter_values):
    """Return `(operation, qubits, angles)` of each gate, and the qubit of each measured bit.

    `angles` is None, or for an RZ its angle for each row of `parameter_values`.
    """
    instructions = [
        (instruction, tuple(circuit.find_bit(qubit).index for qubit in instruction.qubits))
        for instruction in circuit.data
        if instruction.name != "barrier"
    ]
    active_qubits = {
        qubit
        for instruction, qubits in instructions
        for qubit in qubits
        if instruction.name != "delay"
    }
    columns = dict(zip(circuit.parameters, parameter_values.T, strict=True))
    gates = []
    qubits_by_bit = {}
    for instruction, qubits in instructions:
        if instruction.name == "measure":
            qubits_by_bit[circuit.find_bit(instruction.clbits[0]).index] = qubits[0]
        elif instruction.name == "rz":
            angles = evaluate_angle(instruction.params[0], columns)
            gates.append((None, qubits, np.broadcast_to(angles, len(parameter_values))))
        elif qubits[0] in active_qubits and qubits[0] not in qubits_by_bit.values():
            gates.append((instruction.operation, qubits, None))
    return gates, [qubits_by_bit[bit] for bit in sorted(qubits_by_bit)]


def evaluate_angle(angle, columns):
    """Evaluate a number, or an expression that is affine in the parameters that `columns` binds."""
    parameters = getattr(angle, "parameters", ())
    if not parameters:
        return float(angle)
    offset = float(angle.bind(dict.fromkeys(parameters, 0.0)))
    return offset + sum(float(angle.gradient(name)) * columns[name] for name in parameters)


def build_rz_channels(angles):
    matrices = np.tile(np.eye(4), (len(angles), 1, 1))
    matrices[:, 1, 1] = np.cos(angles)
    matrices[:, 2, 2] = np.cos(angles)
    matrices[:, 1, 2] = -np.sin(angles)
    matrices[:, 2, 1] = np.sin(angles)
    return matrices


def find_causal_cone(blocks, qubit):
    """Return the indices of the `blocks` on which the final state of `qubit` depends."""
    cone_qubits = {qubit}
    indices = []
    for index in sorted(blocks, reverse=True):
        if cone_qubits.intersection(blocks[index].qubits):
            cone_qubits.update(blocks[index].qubits)
            indices.append(index)
    return indices[::-1]


def contract_blocks(blocks, readouts):
    """Return the outcome probabilities after `blocks`, for the qubits that `readouts` lists."""
    state = np.ones(1)  # Its axes are the samples, and then `axes`.
    axes = []

    def apply_channel(matrices, qubits, output_size):
        nonlocal state, axes
        for qubit in qubits:
            if qubit not in axes:
                state = state[..., None] * ZERO_STATE
                axes.append(qubit)
        sources = [1 + axes.index(qubit) for qubit in qubits]
        state = np.moveaxis(state, sources, range(-len(qubits), 0))
        axes = [qubit for qubit in axes if qubit not in qubits] + list(qubits)
        other_shape = state.shape[1 : -len(qubits)]
        state = state.reshape(len(state), -1, 4 ** len(qubits)) @ matrices.mT
        state = state.reshape(len(state), *other_shape, *[output_size] * len(qubits))

    remaining_blocks = dict(enumerate(blocks))
    remaining_qubits = sorted({qubit for block in blocks for qubit in block.qubits} | set(readouts))
    while remaining_qubits:
        cones = {qubit: find_causal_cone(remaining_blocks, qubit) for qubit in remaining_qubits}
        qubit = min(remaining_qubits, key=lambda candidate: len(cones[candidate]))
        remaining_qubits.remove(qubit)
        for index in cones[qubit]:
            block = remaining_blocks.pop(index)
            apply_channel(block.matrices, block.qubits, output_size=4)
        if qubit in readouts:
            apply_channel(readouts[qubit], [qubit], output_size=2)
        else:  # A qubit that only routing uses is traced out.
            apply_channel(IDENTITY[:, :1], [qubit], output_size=1)
    sources = [1 + axes.index(qubit) for qubit in readouts]
    return np.moveaxis(state, sources, range(1, 1 + len(sources))).reshape(len(state), -1)
