"""A classifier and a regressor from the symmetry paper's circuit, or from the user's own QNode."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import numpy as np

from .._core.types import QuantumFunction
from .._core.validation import validate_choice, validate_integer
from ..circuits import Circuit, ProbsCircuit, build_layered_ansatz
from ..circuits.capture.signature import CircuitSignature, Shape, infer_signature
from ..circuits.circuit import MAX_READOUT_WIRES, check_readout_width
from ..symmetry.spec import parse_symmetry
from ..training.circuits import BuiltinTrainable, Trainable
from ..training.fitted_config import CircuitDescription
from ..training.preprocessing.targets import TargetEncoder
from ..training.user_circuit import UserTrainable
from .base import create_presets
from .export.script import format_layered_circuit, format_user_circuit
from .hardware_preset import HARDWARE_SETTINGS
from .model import CircuitModel
from .tasks import Classifier, Regressor, create_regression_presets

_MAX_DEFAULT_WIRES = 6
_BUILTIN_CIRCUIT_PARAMS = (
    "depth",
    "n_wires",
    "encoding",
    "entangler",
    "topology",
    "readout",
    "n_readout_wires",
)
_RESERVED_PENALTY_OPTIONS = ("data", "weights", "settings", "symmetry", "labels")


_PRESETS = create_presets(
    steps=(300, 200),
    batch_size=(32, None),
    n_init=(1, 1),
    optimizer=("adam", "adam"),
    learning_rate=(0.05, 0.05),
    half_life=(100, None),
    loss=("cross_entropy", "linear"),
    train_readout=(True, False),
    init=("normal", "uniform"),
    readout=("mean", "first"),
    strength=(0.01, 0.2),
    normalize=(True, False),
    encoding=(None, None),
    topology=("chain", "chain"),
    max_probs_wires=(6, 6),
)
_PRESETS["hardware"] = {
    **_PRESETS["default"],
    **HARDWARE_SETTINGS,
    "readout": "probs",
    "max_probs_wires": MAX_READOUT_WIRES,
}


@dataclass(kw_only=True, eq=False, repr=False)
class QNN(CircuitModel):
    """The circuit of `QNNClassifier` and `QNNRegressor`."""

    _wire_range: ClassVar = (1, _MAX_DEFAULT_WIRES)

    depth: int = field(default=2, kw_only=False)
    circuit: QuantumFunction | None = None
    weight_shapes: Shape | Mapping[str, Shape] | None = None
    entangler: str = "CZ"
    readout: str | None = None
    penalty_options: dict[str, Any] | None = None

    def _describe_circuit(
        self, X: np.ndarray, target_encoder: TargetEncoder, takes_states: bool
    ) -> Circuit | CircuitSignature:
        if self.circuit is not None or self.weight_shapes is not None:
            self._validate_user_circuit_params()
            return infer_signature(self.circuit, self.weight_shapes, X)
        if self.penalty_options:
            raise ValueError("`penalty_options` only applies to `circuit`. Leave it out.")
        sample_shape = X.shape[1:]
        preferred_wires, default_name = self._get_encoding_defaults(sample_shape)
        encoding = self._resolve_encoding(
            sample_shape, takes_states, preferred_wires=preferred_wires, default_name=default_name
        )
        topology = self._get_setting("topology")
        ansatz = build_layered_ansatz(
            encoding.n_wires, self.depth, entangler=self.entangler, topology=topology
        )
        readout = self._resolve_readout(target_encoder)
        readout_wires = self._select_readout_wires(readout, encoding.n_wires)
        if readout == "probs":
            return ProbsCircuit(encoding, ansatz, readout_wires)
        return Circuit(encoding, ansatz, readout_wires)

    def _resolve_readout(self, target_encoder: TargetEncoder) -> str:
        """Return `readout`, or the kind that suits `n_readout_wires` and `target_encoder`."""
        defaults = {}
        if self.n_readout_wires == 1:
            defaults["readout"] = "first"
        elif self.n_readout_wires is not None or target_encoder.needs_multiple_outputs:
            defaults["readout"] = "probs"
        readout = self._get_setting("readout", defaults)
        return validate_choice(readout, "readout", ("first", "mean", "probs"))

    def _select_readout_wires(self, readout: str, n_wires: int) -> tuple[int, ...]:
        """Return the wires that `readout` measures, evenly spaced among `n_wires`."""
        default_counts = {
            "first": 1,
            "mean": n_wires,
            "probs": min(n_wires, self._get_setting("max_probs_wires")),
        }
        wire_count = self.n_readout_wires
        if wire_count is None:
            wire_count = default_counts[readout]
        if readout == "first" and wire_count != 1:
            raise ValueError(
                f"`readout='first'` reads one wire, but `n_readout_wires` is {wire_count}. Omit "
                "one of them."
            )
        if readout == "probs":
            validate_integer(wire_count, "n_readout_wires", limit=MAX_READOUT_WIRES)
        check_readout_width(wire_count, n_wires)
        wires = np.linspace(0, n_wires - 1, wire_count).round().astype(int)
        return tuple(wires.tolist())

    def _get_encoding_defaults(self, sample_shape: tuple[int, ...]) -> tuple[int, str]:
        """Return the minimum default width, and the encoding to use if `encoding` is None."""
        return 1, "angle"

    def _create_trainable(
        self, circuit: CircuitDescription, features: np.ndarray | None, enforce: str
    ) -> Trainable:
        if isinstance(circuit, Circuit):
            return BuiltinTrainable(circuit, features)
        if self.circuit is None:
            raise ValueError(
                "This model was trained on your own circuit, and files hold no code. Pass the "
                "QNode again, as in `load(path, circuit=qnode)`."
            )
        if features is None:
            features = circuit.samples
        options = self.penalty_options
        if enforce != "unitary":  # Only the states of the first upload are needed.
            options = {"per_block": True}
        return UserTrainable(
            self.circuit, circuit, features, parse_symmetry(self.symmetry), options
        )

    def _format_circuit(self) -> str:
        circuit = self._get_fitted_config().circuit
        if isinstance(circuit, Circuit):
            return format_layered_circuit(circuit)
        trainable = cast(UserTrainable, self._create_fitted_trainable())
        return format_user_circuit(circuit, trainable.needs_batch_axis)

    def _validate_user_circuit_params(self) -> None:
        """Raise if a parameter is set that has no effect on a user's circuit."""
        unused_names = [
            name for name in _BUILTIN_CIRCUIT_PARAMS if getattr(self, name) != getattr(QNN, name)
        ]
        if unused_names:
            quoted_names = ", ".join(f"`{name}`" for name in unused_names)
            raise ValueError(
                f"{quoted_names} would have no effect on your own `circuit`. "
                "Leave out such settings of the built-in circuit."
            )
        if not self.penalty_options:
            return
        if self._resolve_enforcement() != "unitary":
            raise ValueError("`penalty_options` are for Eq. 13. Pass `enforce='unitary'` too.")
        for name in self.penalty_options:
            if name in _RESERVED_PENALTY_OPTIONS:
                raise ValueError(
                    f"`penalty_options` holds {name!r}, which the penalty takes from the model. "
                    "Leave it out."
                )

    def _to_state(self) -> dict[str, Any]:
        state = super()._to_state()
        circuit = self._create_fitted_trainable()
        if isinstance(circuit, UserTrainable):
            state["fitted"]["circuit_outputs_"] = circuit.compute_reference_outputs()
            state["params"]["penalty_options"] = self.penalty_options
            if self.penalty_options:
                state["params"]["penalty_options"] = circuit.storable_options
        return state

    def _attach_circuit(self, circuit: QuantumFunction | None) -> None:
        if "circuit_outputs_" not in vars(self):
            super()._attach_circuit(circuit)
            return
        for model in (self, *self._get_members()):
            model.circuit = circuit
        stored_outputs = vars(self)["circuit_outputs_"]
        outputs = self._to_state()["fitted"]["circuit_outputs_"]
        has_same_shape = stored_outputs.shape == outputs.shape
        if not has_same_shape or not np.allclose(stored_outputs, outputs, rtol=0, atol=1e-8):
            raise ValueError(
                f"`circuit` is not the circuit that this model was trained on: it gives {outputs} "
                f"where that gave {stored_outputs}. Pass the original QNode."
            )


@dataclass(kw_only=True, eq=False, repr=False)
class QNNClassifier(QNN, Classifier, tag="QNNClassifier"):
    """A quantum neural network, trained with the data-symmetry penalty.

    The circuit is the symmetry paper's: an encoding, then `depth` layers of RZ and RY on every wire
    followed by entangling gates. Or it is your own QNode. Training minimises
    `loss + strength * ||S W S^dagger - W||_F`. A setting that is left at None comes from `preset`.

    Args:
        depth: The number of layers.
        circuit: A QNode to train instead, which returns `qp.expval`, several, or `qp.probs`. It
            gets the samples unchanged, and runs on its own device unless `device` is given.
        weight_shapes: The shape of each weight argument of `circuit`, by name.
        strength: The factor on the penalty. That on the outputs has the default 0.3.
        symmetry: `"spectral"`, `"product"`, `"local"`, `"discover"`, a `Symmetry`, a matrix, a
            PennyLane operator, a `FeatureGroup`, a named group such as `"rotations+mirror"`, or a
            list of these.
        enforce: `"twirl"` averages the output over the group, `"outputs"` penalises its changes,
            `"augment"` transforms each sample by a random element, and `"unitary"` adds Eq. 13.
            None twirls a feature group, and a discovered group unless `strength` is given.
        preset: `"default"`; `"paper"`: Eq. 15 on all samples, plus Eq. 13 unnormalised at 0.2; or
            `"hardware"`, for noisy devices: `"dense_angle"` on a line of up to 10 wires that are
            all read, trained with the noise of 500 shots and without a penalty.
        n_wires: The width. By default, the fewest wires that hold a sample, up to 6.
        encoding: `"angle"`, `"dense_angle"`, `"tree"` or `"amplitude"`. By default `"angle"`, or
            `"amplitude"` for quantum states.
        entangler: `"CZ"` or `"CNOT"`.
        topology: `"chain"`, `"ring"`, `"all"`, or `"line"`: a chain in two parallel rounds, with a
            final layer of rotations. CZ on all pairs commutes with every permutation of the wires,
            and on a ring with every shift.
        readout: `"first"` for `<Z>` of wire 0, `"mean"` for its mean over all wires, or `"probs"`
            for the probabilities of up to 6 wires, which is the default for many classes.
        n_readout_wires: How many evenly spaced wires are read. It changes the default `readout`
            to `"probs"`, which takes up to 10, or for one wire to `"first"`.
        multi_class: `"auto"` decides among many classes with one circuit, if it has several outputs
            and a trained read-out. `"ovr"` trains a model for each class against the rest.
        class_weight: `"balanced"`, or a dict with a factor on each class's loss.
        preprocess: `"auto"` to scale and reduce any table or image, but leave quantum states alone;
            `"standardize"` for a table or `"states"` for states, one of which ambiguous real
            samples of norm 1 need; or None for samples that are already prepared.
        steps: The number of optimiser steps.
        batch_size: Samples per step. If there are no more than this, each step uses all of them.
        n_init: The number of initialisations. The one with the lowest final objective is kept.
        init: Initial weights: `"normal"`, `"uniform"`, `"small"`, or the weights themselves.
        optimizer: `"adam"`, `"gd"`, `"nesterov"` or `"spsa"`.
        learning_rate: The rate at the first step.
        loss: `"cross_entropy"`, `"squared_error"`, or `"linear"` for the paper's Eq. 15.
        train_readout: Whether to train a scale and an offset on the circuit's output.
        normalize: Whether the penalty is divided by `sqrt(2**n_wires)`.
        penalty_method: `"exact"`, or `"sampled"` for wide circuits.
        penalty_options: Options of `symmetry_penalty` for `circuit`, such as `per_block`.
        track_penalty: Whether to record the penalty at strength 0 too.
        weight_decay: Adds `weight_decay * sum(w**2) / 2`.
        identity_pull: Adds `identity_pull * ||W - I||_F / sqrt(2**n_wires)`.
        early_stopping: Whether to hold out `validation_fraction` of the samples, stop once their
            loss has not fallen by `tol` in `n_iter_no_change` checks, and keep the best weights.
        warm_start: Whether `fit` takes `steps` more steps from the fitted weights.
        checkpoint: A directory in which a fit stores its progress, and from which it resumes.
        callbacks: Functions `(model, step)`, called after each step. A true result stops it.
        device: A PennyLane device or its name. None is the built-in simulator.
        shots: Shots per circuit. None gives exact values.
        target_shots: Train for this many shots at prediction, with no extra circuit. Training
            with `shots` has their noise already, and so targets that number.
        diff_method: As for a QNode, such as `"parameter-shift"`. None picks the device's best.
        min_fidelity: A circuit whose `Plan.estimated_fidelity` is lower is refused before any job
            is sent. 0 disables the check.
        progress: Whether to show a bar. None shows one on long fits.
        random_state: An int, a `RandomState`, a `Generator`, or None for NumPy's global state. It
            seeds the initial weights, the batches, S, discovery and the validation split.

    Attributes:
        classes_: The sorted labels.
        weights_: The trained weights: flat, or shaped as `weight_shapes` says.
        scale_: The factor on the circuit's output, or a matrix with a row for each output.
        offset_: What is added to the scaled output.
        symmetry_: The generators of Eq. 13, as a list of `Symmetry`.
        group_: The feature group in use, or None. `enforce_` says how it is used.
        movement_: The mean squared distance of an encoded sample from its average over that group,
            divided by its mean squared distance from the input density matrix.
        head_calibration_: After `calibrate_head`, the `gain` and the `shift` of each decision.
        seed_: The integer seed of the fit. As `random_state`, it repeats the fit.
        estimators_: Under one-vs-rest, a binary model for each class. They hold the weights,
            scales, offsets and histories.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = QNNClassifier(random_state=0).fit(X[::2], y[::2])
        >>> model.score(X[1::2], y[1::2]) > 0.9
        True
    """

    _presets: ClassVar = _PRESETS


@dataclass(kw_only=True, eq=False, repr=False)
class QNNRegressor(QNN, Regressor, tag="QNNRegressor"):
    """`QNNClassifier`'s circuit or your own QNode, for one regression target or several.

    Targets may be in any units. It has that class's parameters, except `loss`, `train_readout`,
    `multi_class` and `class_weight`. Its presets are `"default"` and `"hardware"`. By default, up
    to 6 features are repeated as the angles of 6 wires, and more become amplitudes.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> QNNRegressor(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.35
        True
    """

    _presets: ClassVar = create_regression_presets(_PRESETS)

    def _get_encoding_defaults(self, sample_shape: tuple[int, ...]) -> tuple[int, str]:
        if parse_symmetry(self.symmetry).is_stated_on_wires:  # It assumes one feature per wire.
            return super()._get_encoding_defaults(sample_shape)
        max_wires = _MAX_DEFAULT_WIRES
        if self.n_wires:
            max_wires = self.n_wires
        has_wire_per_feature = len(sample_shape) == 1 and sample_shape[0] <= max_wires
        name = self._get_setting("encoding")
        if not name:
            name = "amplitude"  # Unlike angles, amplitudes can hold all the features.
            if has_wire_per_feature or not self.preprocess:
                name = "angle"
        if name == "amplitude":
            return 1, name
        # Repeating the angles on more wires adds higher frequencies to the fitted function.
        return _MAX_DEFAULT_WIRES, name
