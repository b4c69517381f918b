"""The unitary penalty: Eq. 13 on the trainable gates W of a user's circuit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import indent
from typing import Any

import pennylane as qp
from numpy.typing import ArrayLike

from .._core.types import Arguments, QuantumFunction, Tensor, WireOrder
from ..circuits.capture import lock_queue
from ..circuits.capture.arguments import name_data
from ..circuits.capture.split import Cut
from ..cost.planning import restore_after_plan
from ..density import Density, input_density
from ..density.build import check_all_samples
from ..symmetry import Symmetry
from ..symmetry.discovery import create_encodable_samples
from ..symmetry.fitting import SymmetryContext, fit_symmetry
from ..symmetry.movement import compute_movement, describe_group
from ..symmetry.spec import SymmetrySpec
from .algorithm import Algorithm, Blocks, UnitaryPenaltyOptions
from .gates import GatePenalty, check_penalty_width
from .measured import MeasuredPenalty
from .penalty import Penalty, PenaltyData
from .report import diagnose_cut, format_explanation
from .traced import TracedBlocks


def choose_algorithm(
    generators: Sequence[Symmetry], wires: WireOrder, options: UnitaryPenaltyOptions
) -> Algorithm:
    """Create the algorithm that computes Eq. 13.

    Args:
        generators: The symmetries S.
        wires: The wire order of S and W.
        options: The scaling, and the method, which selects the algorithm.
    """
    if options.method != "measured":
        return GatePenalty(generators, wires, options)
    if not generators:  # There is nothing to measure, and the penalty is 0.
        return GatePenalty(generators, wires, UnitaryPenaltyOptions(squared=options.squared))
    return MeasuredPenalty(generators, wires, options)


class UnitaryPenalty(Penalty):
    """The penalty of Eq. 13, which measures how far W is from commuting with S."""

    enforce = "unitary"

    def __init__(
        self,
        qnode: QuantumFunction,
        weights: Arguments,
        settings: Arguments | None,
        spec: SymmetrySpec,
        *,
        options: UnitaryPenaltyOptions,
        fixed_gates: str | None,
        per_block: bool,
    ) -> None:
        super().__init__(qnode, weights, settings, spec)
        self._options = options
        self._fixed_gates = fixed_gates
        self._per_block = per_block

    @lock_queue
    def blocks(self, /, *args: Any, **kwargs: Any) -> Blocks:
        """Return the gates of W at the weights in `args` and `kwargs`, as a list of blocks.

        There is one block, unless the penalty was built with `per_block`.
        """
        return self._cut.record_ansatz(self._circuit.bind_weights(args, kwargs))

    @lock_queue
    def evaluate_blocks(self, blocks: Blocks, step: int | None = None) -> Tensor:
        """Return the penalty of the gates in `blocks`. By default, each call is a new `step`."""
        restore_after_plan(self._algorithm)
        with qp.QueuingManager.stop_recording():
            return self._algorithm(blocks, self._resolve_step(step))

    @lock_queue
    def explain(self) -> str:
        """Describe the cut, the wire order, the input density, the symmetry and the cost."""
        explanation = format_explanation(
            self._circuit, self._cut, self._algorithm, self.density, self._warning_message
        )
        group = self._symmetry.group
        if group is None or self._samples is None:
            return explanation
        movement = compute_movement(group, self._samples)
        group_description = describe_group(group, self.enforce, movement)
        return f"{explanation}\nGroup\n{indent(group_description, '  ')}"

    @property
    def wires(self) -> qp.wires.Wires:
        """The wire order of every matrix. The first wire is the most significant bit."""
        return qp.wires.Wires(self._algorithm.wires)

    @property
    def density(self) -> Density | None:
        """The input density, or None without data."""
        return self._lazy_density.get()

    @property
    def generators(self) -> tuple[Symmetry, ...]:
        """The symmetries S. The penalty is the mean over them."""
        return tuple(self._algorithm.generators)

    @property
    def symmetry(self) -> Symmetry | tuple[Symmetry, ...]:
        """S, or the tuple of generators if there is not exactly one."""
        generators = self.generators
        if len(generators) == 1:
            return generators[0]
        return generators

    @property
    def standard_error(self) -> float:
        """The standard error of the last value: 0 if that was exact, and NaN before a call."""
        return self._algorithm.standard_error

    @property
    def scale(self) -> float:
        """The ratio of this penalty to the normalised penalty."""
        if self._options.squared:
            raise ValueError(
                "`strength` is from `choose_strength`, so it applies to the norm and not to its "
                "square. Omit `squared=True`, or pass a plain number."
            )
        return self._algorithm.scale

    def __repr__(self) -> str:
        size = f"{len(self.wires)} wires, {len(self.generators)} generator(s)"
        return f"<Penalty({', '.join(self.weight_names)}): {self._options.method}, {size}>"

    @lock_queue
    def _compute_value(self, weights: Arguments, step: int | None) -> Tensor:
        if isinstance(self._algorithm, GatePenalty):
            replays = self._traced_blocks(dict(weights))
            if replays:
                restore_after_plan(self._algorithm)
                return self._algorithm.evaluate_replays(replays, self._resolve_step(step))
        # No trace applies, so the circuit is recorded again.
        return self.evaluate_blocks(self._cut.record_ansatz(weights), step)

    @lock_queue
    def _fit_circuit_and_symmetry(self, data: PenaltyData, labels: ArrayLike | None) -> None:
        spec = self._spec
        options = self._options
        lazy_density = _LazyDensity()
        named_data = {}
        if isinstance(data, Density):
            lazy_density.value = data
        else:
            named_data = name_data(self._qnode, data)
        circuit = self._capture_circuit(named_data, options.seed)

        # The cut separates the encoding from the trainable gates W.
        cut = circuit.find_cut(fixed_gates=self._fixed_gates, per_block=self._per_block)
        if spec.is_stated_on_wires:
            cut.check_is_unambiguous()
        wires: WireOrder = cut.wires
        if isinstance(data, Density):
            _check_density_wires(data, cut)
            wires = data.wires
        derives_global_symmetry = not {"spectral", "product"}.isdisjoint(spec.derivations)
        if derives_global_symmetry and options.method != "measured":
            # Fail before the pass over the samples, which can be slow.
            check_penalty_width(len(wires), options.method)

        if named_data:
            if not spec.needs_data:  # Otherwise the pass that computes rho_in checks each sample.
                check_all_samples(cut.record_encoding, circuit.columns)
            lazy_density.compute = partial(
                input_density, cut.record_encoding, named_data, wires=cut.wires, seed=options.seed
            )
        samples = None
        if spec.has_feature_group:
            samples = create_encodable_samples(cut.record_encoding, named_data, cut.wires)
        context = SymmetryContext(
            wires=wires,
            compute_density=lazy_density.get,
            samples=samples,
            labels=labels,
            seed=options.seed,
        )
        symmetry = fit_symmetry(spec, self.enforce, context)
        algorithm = choose_algorithm(tuple(symmetry.generators), wires, options)
        warning_message = diagnose_cut(cut, algorithm)

        self._circuit = circuit
        self._cut = cut
        self._lazy_density = lazy_density
        self._samples = samples
        self._symmetry = symmetry
        self._algorithm = algorithm
        self._warning_message = warning_message
        self._traced_blocks = TracedBlocks(cut)


@dataclass
class _LazyDensity:
    """The input density, computed on first use. With an explicit S, only a report needs it."""

    value: Density | None = None
    compute: Callable[[], Density] | None = None

    def get(self) -> Density | None:
        """Return the density, or None if there is no data."""
        if self.value is None and self.compute is not None:
            self.value = self.compute()
        return self.value


def _check_density_wires(density: Density, cut: Cut) -> None:
    """Raise unless `density` includes every wire of `cut`."""
    missing_wires = [wire for wire in cut.wires if wire not in density.wires]
    if missing_wires:
        raise ValueError(
            f"The ansatz acts on wires {missing_wires}, which the density in `data` lacks. "
            "Pass all the wires to `input_density`, as `wires=`."
        )
