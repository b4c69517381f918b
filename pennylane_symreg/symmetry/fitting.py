"""Fit a parsed `symmetry=` option to data: generators S for Eq. 13, or a group of maps."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from .._core.types import Operator, WireOrder
from ..circuits.capture import lock_queue
from ..density import Density
from ..errors import CutError, SymmetryWarning
from .action import GroupAction
from .description import describe_symmetries, format_names
from .discovery import Discoveries, discover_from_density
from .explicit import convert_to_symmetry
from .features import build_group_action, is_group
from .movement import describe_group
from .orbits import PreprocessFunction
from .representations import EncodableSamples, find_feature_group, find_unitary_representation
from .spec import Derivation, SymmetrySpec
from .spectral import local_symmetries, product_symmetry, spectral_symmetry
from .symmetry import Readout, Symmetry


@dataclass(frozen=True, kw_only=True)
class SymmetryContext:
    """The circuit and the data that a symmetry is fitted to.

    Attributes:
        wires: The wire order of S. If rho_in is computed, its wire order is used instead.
        compute_density: Returns rho_in, or None without data. It is called only if needed.
        samples: The samples that a feature group acts on.
        labels: The classes of the first samples, for discovery.
        readout: The read-out that discovered generators must commute with.
        seed: Seeds the spectral phases and the tests of discovery.
        can_use_group: Returns whether the model can run a discovered group. If it cannot, the next
            best group is selected.
        symmetrize: Returns the preprocessing of `samples` under a group, if that differs from
            `samples.prepare`.
    """

    wires: WireOrder = ()
    compute_density: Callable[[], Density | None] = lambda: None
    samples: EncodableSamples | None = None
    labels: ArrayLike | None = None
    readout: Readout | None = None
    seed: int = 0
    can_use_group: Callable[[GroupAction], bool] = lambda group: True
    symmetrize: Callable[[GroupAction], PreprocessFunction] | None = None


@dataclass(frozen=True)
class FittedSymmetry:
    """A symmetry of some data, and the method that enforces it.

    Attributes:
        enforce: One of `ENFORCEMENTS`.
        generators: The S of Eq. 13.
        group: The feature group. It is None if none was specified, or if discovery found none.
        derivation: How the symmetry was derived from the data.
        movement: The result of `compute_movement`, once it has been measured.
    """

    enforce: str = "unitary"
    generators: list[Symmetry] = field(default_factory=list)
    group: GroupAction | None = None
    derivation: Derivation = None
    movement: float | None = None

    @property
    def is_discovered_group(self) -> bool:
        """Whether `group`, or its absence, is the result of discovery."""
        return self.enforce != "unitary" and bool(self.derivation)

    @property
    def twirled_group(self) -> GroupAction | None:
        """The group that predictions are averaged over, if any."""
        if self.enforce == "twirl":
            return self.group
        return None

    def describe(self, strength: float) -> str:
        """Return the text of `explain` for a model whose penalty has this `strength`."""
        if self.enforce in ("outputs", "unitary") and not strength:
            return "symmetry: none is used"
        if self.group is not None:
            return describe_group(self.group, self.enforce, self.movement)
        if self.enforce != "unitary":
            return "group: discovery found none, so no symmetry is used"
        if not self.generators:
            return "symmetry: none is used"
        enforcement = f"enforced by: Eq. 13, at strength {strength:g}"
        return f"{describe_symmetries(self.generators)}\n{enforcement}"

    def get_checkpoint_setting(self, spec: SymmetrySpec) -> object:
        """Return the value that identifies the generators of `spec` in a checkpoint.

        A derived S is identified by name, since its last bits depend on the processor.
        """
        if isinstance(spec.value, str) and spec.needs_data:
            return spec.value
        if spec.is_single_group:
            return "a group"  # The checkpoint stores the group as a separate setting.
        if spec.needs_data:
            derivations = [name for name in spec.derivations if name is not None]
            explicit = [generator for generator in self.generators if generator.wires is None]
            return {"derived": derivations, "stated": explicit}
        return self.generators

    def warn_if_trivial(self) -> None:
        """Warn if a generator is a multiple of the identity."""
        if any(generator.is_trivial for generator in self.generators):
            warnings.warn(
                "`symmetry` contains a multiple of the identity, whose penalty is always 0. Pass "
                "another S.",
                SymmetryWarning,
                stacklevel=4,
            )


@lock_queue
def fit_symmetry(
    spec: SymmetrySpec,
    enforce: str,
    context: SymmetryContext,
    *,
    previous: FittedSymmetry | None = None,
    is_used: bool = True,
) -> FittedSymmetry:
    """Fit generators if `enforce` is `"unitary"`, and otherwise a group.

    Args:
        spec: The parsed `symmetry=` option.
        enforce: One of `ENFORCEMENTS`.
        context: The circuit and the data.
        previous: The symmetry of a fit that this one continues. It is reused if it has the same
            derivation from the data.
        is_used: Whether the penalty is evaluated. If not, no S is derived from the data.

    Warns:
        SymmetryWarning: If discovery finds nothing.

    Examples:
        >>> from pennylane_symreg.symmetry.spec import parse_symmetry
        >>> context = SymmetryContext(wires=[0, 1])
        >>> fit_symmetry(parse_symmetry(["XX", "ZZ"]), "unitary", context).generators
        [Symmetry('XX', n_wires=2), Symmetry('ZZ', n_wires=2)]
    """
    if enforce != "unitary":
        if previous is not None and previous.is_discovered_group and spec.needs_data:
            return replace(previous, enforce=enforce)
        derivation = None
        if spec.needs_data:
            derivation = "discover"
        return FittedSymmetry(enforce, group=_fit_group(spec, context), derivation=derivation)

    if spec.is_derived:
        if previous is not None and previous.derivation == spec.derivation and previous.generators:
            return previous
        if not is_used:
            return FittedSymmetry(derivation=spec.derivation)
    group = None
    if spec.is_single_group:
        samples = _require_samples(context)
        group = build_group_action(spec.entries, samples.X, samples.is_stored)
        if context.symmetrize is not None:
            samples = replace(samples, prepare=context.symmetrize(group))
            context = replace(context, samples=samples)
    generators = _fit_generators(spec, context)
    return FittedSymmetry(enforce, generators, group, spec.derivation)


def _fit_generators(spec: SymmetrySpec, context: SymmetryContext) -> list[Symmetry]:
    """Return the generators of every entry of `spec`, in the wire order of `context`."""
    wires = tuple(context.wires)
    density = None
    if spec.needs_data:
        density = context.compute_density()
    if density is not None:
        wires = tuple(density.wires)
    readout = context.readout
    if isinstance(readout, Operator):
        readout = readout.map_wires({wire: index for index, wire in enumerate(wires)})

    generators: list[Symmetry] = []
    for entry, derivation in zip(spec.entries, spec.derivations, strict=True):
        if is_group(entry):
            samples = _require_samples(context)
            group = build_group_action([entry], samples.X, samples.is_stored)
            unitaries = find_unitary_representation(group, samples)
            entry = tuple(replace(unitary, wires=wires) for unitary in unitaries)
        if derivation is not None:
            entry = _derive_symmetry(derivation, density, context)
        if isinstance(entry, Discoveries):
            discoveries = Discoveries(candidate.align_to_wires(wires) for candidate in entry)
            entry = discoveries.generators(readout)
            if not entry:
                _warn_of_no_generators(discoveries)
        if not isinstance(entry, tuple):
            entry = (entry,)
        generators += [convert_to_symmetry(generator, wires) for generator in entry]
    return generators


def _fit_group(spec: SymmetrySpec, context: SymmetryContext) -> GroupAction | None:
    """Return the group of maps that `spec` specifies, or None if discovery finds none.

    Explicit operators are converted to maps of the features that the circuit receives.
    """
    samples = _require_samples(context)
    if spec.group_count == len(spec.entries):
        return build_group_action(spec.entries, samples.X, samples.is_stored)
    has_spectral_entry = any(name not in (None, "discover") for name in spec.derivations)
    if spec.has_feature_group or has_spectral_entry:
        raise ValueError(
            f"`symmetry` is {spec.value!r}, which is no finite group of maps of a sample. Pass a "
            "`FeatureGroup`, a name such as 'mirror', or 'discover'. Or use `enforce='unitary'`."
        )
    try:
        density = context.compute_density()
    except CutError as error:
        raise CutError(
            "This circuit has no separate encoding, so no symmetry can be discovered from its "
            "states, or stated on them. State a `FeatureGroup`, or a name such as 'mirror'."
        ) from error
    assert density is not None
    if len(spec.entries) == 1 and spec.needs_data:
        discoveries = discover_from_density(density, context.labels, samples, seed=context.seed)
        return _select_discovered_group(discoveries, samples, context)
    if len(spec.entries) == 1 and isinstance(spec.entries[0], Discoveries):
        return _select_discovered_group(spec.entries[0], samples, context)

    context = replace(context, wires=density.wires, compute_density=lambda: density, readout=None)
    group = find_feature_group(_fit_generators(spec, context), samples)
    if group is None:
        raise ValueError(
            "No map of the features acts on the encoded samples as `symmetry` does. State the map "
            "with a `FeatureGroup`, or use `enforce='unitary'`."
        )
    return group


def _select_discovered_group(
    discoveries: Discoveries, samples: EncodableSamples, context: SymmetryContext
) -> GroupAction | None:
    """Return the group of a resumed fit, whatever its status, or else the best usable one.

    Args:
        discoveries: The ranked groups.
        samples: Their `is_stored` identifies the group of a resumed fit.
        context: Its `can_use_group` filters the accepted groups.
    """
    is_stored = samples.is_stored
    if is_stored is not None:
        if is_stored(None):
            _warn_of_no_group(discoveries)
            return None
        for evidence in discoveries.groups:
            if is_stored(evidence.group):
                return evidence.group
    for evidence in discoveries.groups:
        if evidence.status == "accepted" and context.can_use_group(evidence.group):
            return evidence.group
    _warn_of_no_group(discoveries)
    return None


def _require_samples(context: SymmetryContext) -> EncodableSamples:
    if context.samples is None:
        raise ValueError(
            "A feature group acts on samples, but there are none, or they are split across several "
            "arguments. Pass the samples of one argument as `data`, or state an operator."
        )
    return context.samples


def _derive_symmetry(
    derivation: str, density: Density | None, context: SymmetryContext
) -> Symmetry | tuple[Symmetry, ...] | Discoveries:
    """Derive S from rho_in.

    Args:
        derivation: One of `DERIVATIONS`.
        density: rho_in. None raises an error.
        context: Provides the labels and the seed.
    """
    if density is None:
        raise ValueError(
            f"`symmetry={derivation!r}` is derived from the data, but there is none. Pass `data`, "
            "or an explicit S: a `Symmetry`, a matrix or a PennyLane operator."
        )
    if derivation == "discover":
        return discover_from_density(density, context.labels, seed=context.seed)
    if derivation == "spectral":
        return spectral_symmetry(density, seed=context.seed)
    if derivation == "product":
        return product_symmetry(density)
    return local_symmetries(density, seed=context.seed)


def _warn_of_no_group(discoveries: Discoveries) -> None:
    status_counts = Counter(evidence.status for evidence in discoveries.groups)
    summary = "no candidate"
    if status_counts:
        summary = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    message = f"Discovery found no group ({summary}), so no symmetry is used."
    if status_counts["undecided"]:
        message += " More samples, even unlabelled, may decide them."
    warnings.warn(message, SymmetryWarning, stacklevel=4)


def _warn_of_no_generators(discoveries: Discoveries) -> None:
    if discoveries.accepted:
        message = (
            f"Discovery accepted {format_names(discoveries.accepted)}, but none commutes with the "
            "read-out. Use a read-out that they leave unchanged, such as the mean of Z on all "
            "wires."
        )
    else:
        n_undecided = sum(symmetry.status == "undecided" for symmetry in discoveries)
        message = (
            f"Discovery found no symmetry ({n_undecided} of {len(discoveries)} candidates are "
            "undecided)."
        )
        if n_undecided:
            message += " More samples, even unlabelled, may decide them."
    warnings.warn(f"{message} It adds no penalty.", SymmetryWarning, stacklevel=3)
