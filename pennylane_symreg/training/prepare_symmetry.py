"""The symmetry step of `prepare_training`: fit the symmetry, validate it, and adapt the model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from .._core.storage import compute_fingerprint
from ..errors import TooLargeError
from ..symmetry import Symmetry
from ..symmetry.action import GroupAction
from ..symmetry.features import StoredGroupPredicate
from ..symmetry.fitting import FittedSymmetry, SymmetryContext, fit_symmetry
from ..symmetry.movement import check_flips_change_states, compute_movement
from ..symmetry.representations import EncodableSamples
from .circuits import Trainable
from .fitted_config import FittedConfig, create_invariance
from .preprocessing.fitting import symmetrize_preprocessor
from .preprocessing.inputs import RawDataset
from .preprocessing.stages import Preprocessor
from .request import TrainingRequest

_MAX_WIRES_AT_PRESET_STRENGTH = 10


def add_fitted_symmetry(
    request: TrainingRequest,
    config: FittedConfig,
    trainable: Trainable,
    data: RawDataset,
    *,
    uses_penalty: bool,
) -> FittedConfig:
    """Fit `request.symmetry` to `data`, and return a copy of `config` that includes it.

    A group also symmetrises the preprocessor. If it flips labels, the targets lose their offset.

    Args:
        request: The estimator's parameters.
        config: The fitted configuration, still without a symmetry.
        trainable: The circuit with its preprocessed samples.
        data: The training samples, followed by any unlabelled ones.
        uses_penalty: Whether the penalty is trained on or recorded.
    """
    if request.enforce == "unitary":
        _check_preset_penalty_width(request, config)

    @cache
    def get_symmetric_preprocessor(group: GroupAction) -> Preprocessor:
        if request.previous is not None:  # The fitted weights depend on the current preprocessor.
            return config.preprocessor
        return symmetrize_preprocessor(config.preprocessor, group, data.X)

    symmetry = _get_first_batch_symmetry(request)
    if symmetry is None:
        symmetry = _fit_new_symmetry(
            request, config, trainable, data, get_symmetric_preprocessor, uses_penalty=uses_penalty
        )

    target_encoder = config.target_encoder
    preprocessor = config.preprocessor
    if symmetry.group is not None:
        preprocessor = get_symmetric_preprocessor(symmetry.group)
        if any(symmetry.group.flips_label):
            target_encoder = target_encoder.remove_offset()

    training_config = config.training_config
    if training_config.strength:
        symmetry.warn_if_trivial()
    if uses_penalty:
        _check_generators_against_pca(request, symmetry.generators, preprocessor)
    else:
        _check_unused_symmetry_is_default(request)
    if any(generator.kind == "local" for generator in symmetry.generators):
        training_config = replace(training_config, normalize=True)

    return replace(
        config,
        target_encoder=target_encoder,
        preprocessor=preprocessor,
        training_config=training_config,
        symmetry=symmetry,
    )


def _get_first_batch_symmetry(request: TrainingRequest) -> FittedSymmetry | None:
    """Return the symmetry of the first batch, if this call of `partial_fit` reuses its group."""
    if not request.is_partial_fit or request.previous is None:
        return None
    symmetry = request.previous.symmetry
    if symmetry.group is None:
        return None
    if request.enforce != "unitary":
        return replace(symmetry, enforce=request.enforce, generators=[])
    if symmetry.enforce == "unitary" and request.symmetry.is_single_group:
        return symmetry
    return None


def _fit_new_symmetry(
    request: TrainingRequest,
    config: FittedConfig,
    trainable: Trainable,
    data: RawDataset,
    get_symmetric_preprocessor: Callable[[GroupAction], Preprocessor],
    *,
    uses_penalty: bool,
) -> FittedSymmetry:
    """Fit `request.symmetry` to `data`, and measure how far any group moves the encoded samples."""
    samples = EncodableSamples(
        data.X, trainable.encode_states, config.preprocessor, _build_stored_group_test(request)
    )
    context = _build_symmetry_context(request, config, trainable, data)
    context = replace(context, samples=samples, symmetrize=get_symmetric_preprocessor)
    previous_symmetry = None
    if request.previous is not None:
        previous_symmetry = request.previous.symmetry
    symmetry = fit_symmetry(
        request.symmetry, request.enforce, context, previous=previous_symmetry, is_used=uses_penalty
    )

    group = symmetry.group
    if group is None:
        return symmetry
    _check_group_matches_features(group, config.preprocessor, data.X)
    samples = replace(samples, prepare=get_symmetric_preprocessor(group))
    check_flips_change_states(group, samples)
    return replace(symmetry, movement=compute_movement(group, samples))


def _build_symmetry_context(
    request: TrainingRequest, config: FittedConfig, trainable: Trainable, data: RawDataset
) -> SymmetryContext:
    def can_use_group(group: GroupAction) -> bool:
        invariance = create_invariance(group, request.enforce, config.preprocessor)
        return invariance.is_supported(trainable, request.execution)

    labels = data.targets
    if request.symmetry.uses_labels:
        labels = config.target_encoder.compute_strata(labels)
    readout = None
    if request.enforce == "unitary":
        readout = trainable.readout
    return SymmetryContext(
        wires=trainable.wires,
        compute_density=trainable.compute_density,
        labels=labels,
        readout=readout,
        seed=request.seed,
        can_use_group=can_use_group,
    )


def _build_stored_group_test(request: TrainingRequest) -> StoredGroupPredicate | None:
    """Return a predicate for the group of the checkpoint or of the previous fit, if one exists."""
    spec = request.symmetry
    previous_symmetry = request.previous_symmetry
    if request.enforce == "unitary" and not spec.is_single_group:
        # A list of symmetries is stored as its generators S, with no group to compare.
        if request.stored_run.exists or (
            previous_symmetry is not None and previous_symmetry.generators
        ):
            return lambda group: True
        return None

    expected_fingerprint = request.stored_run.setting_fingerprints.get("group")
    if expected_fingerprint is None:
        if previous_symmetry is None:
            return None
        if not previous_symmetry.is_discovered_group and not spec.has_feature_group:
            return None
        expected_fingerprint = compute_fingerprint(previous_symmetry.group)
    return lambda group: compute_fingerprint(group) == expected_fingerprint


def _check_preset_penalty_width(request: TrainingRequest, config: FittedConfig) -> None:
    """Raise if a preset's spectral penalty would be too slow on `config.n_wires` wires."""
    is_preset_penalty = request.strength is None and config.training_config.strength > 0
    is_too_wide = config.n_wires > _MAX_WIRES_AT_PRESET_STRENGTH
    if request.symmetry.is_spectral and is_preset_penalty and is_too_wide:
        raise TooLargeError(
            "The preset's spectral penalty costs 4**n a step, and is limited to "
            f"{_MAX_WIRES_AT_PRESET_STRENGTH} wires, but this circuit has {config.n_wires}. "
            "Pass `symmetry='local'`, `strength=0` or fewer wires, or a `strength` to run it "
            "anyway."
        )


def _check_unused_symmetry_is_default(request: TrainingRequest) -> None:
    """Raise if the user chose a `symmetry` that the default `strength` of 0 leaves unused."""
    has_default_strength = request.strength is None
    if request.enforce == "unitary" and has_default_strength and not request.symmetry.is_spectral:
        raise ValueError(
            "`symmetry` has no effect, since this model's `strength` is 0 by default. Pass a "
            "`strength` too, such as 0.1."
        )


def _check_group_matches_features(
    group: GroupAction, preprocessor: Preprocessor, X: np.ndarray
) -> None:
    if group.on_features:
        feature_shape = preprocessor(X[:1]).shape[1:]
        group.check_shape(feature_shape)
    elif group.are_angles and preprocessor.list_stages():
        raise ValueError(
            f"The group {group.name!r} acts on angles, but this model rescales its features. "
            "Pass `preprocess=None`."
        )


def _check_generators_against_pca(
    request: TrainingRequest, generators: list[Symmetry], preprocessor: Preprocessor
) -> None:
    """Raise if `generators` are stated on wires, but `preprocessor` mixes the features by PCA.

    A fit that `request` resumes or continues with the same generators is accepted.
    """
    projection = preprocessor.projection
    is_stated_on_wires = any(generator.wires is None for generator in generators)
    if projection is None or not is_stated_on_wires or request.stored_run.exists:
        return
    if request.previous is not None:
        previous_generators = request.previous.symmetry.generators
        if compute_fingerprint(previous_generators) == compute_fingerprint(generators):
            return
    feature_count, component_count = projection.shape
    raise ValueError(
        f"`symmetry` is stated on wires, but the {feature_count} features are reduced to "
        f"{component_count} principal components, so no wire holds a feature. Raise `n_wires`, "
        "reduce the samples yourself and pass `preprocess=None`, or derive S from the data."
    )
