"""The methods that a study compares, and the classifier parameters for each of their fits.

A method is either an enforcement of the symmetry, or a control that does not use the symmetry.
"""

from collections.abc import Sequence
from typing import Any

from sklearn.base import BaseEstimator

from .._core.validation import validate_choice
from ..symmetry.action import GroupAction
from ..symmetry.spec import parse_symmetry
from .controls import unrelated_group, unrelated_symmetry

type Parameters = dict[str, Any]
"""Keyword arguments for a classifier's `set_params`."""

BASELINE = "none"
"""The method name of the model without a symmetry."""

SOLE_PENALTY = "symmetry"
"""The method name of Eq. 13 in a study that has no other enforcement."""

ENFORCEMENTS = ("twirl", "outputs", "augment", "unitary")
METHODS_WITHOUT_STRENGTH = ("twirl", "augment", "unrelated group")
BASELINE_PARAMETERS = {"symmetry": "spectral", "enforce": None, "strength": 0.0}

_PENALTY_CONTROLS = ("weight decay", "unrelated S", "pull to identity")
_GROUP_CONTROLS = ("weight decay", "unrelated group")
_ALL_CONTROLS = tuple(dict.fromkeys(_GROUP_CONTROLS + _PENALTY_CONTROLS))


def resolve_enforcements(
    classifier: BaseEstimator, enforce: Sequence[str] | None
) -> tuple[str, ...]:
    """Validate the method names in `enforce`. None selects all that apply to `classifier`."""
    if enforce is None:
        has_feature_group = parse_symmetry(classifier.symmetry).has_feature_group
        if has_feature_group or classifier._resolve_enforcement() != "unitary":
            return ENFORCEMENTS
        return (SOLE_PENALTY,)
    enforcements = _validate_names(enforce, "enforce", ENFORCEMENTS)
    if not enforcements:
        raise ValueError(f"`enforce` is empty. Pass any of {', '.join(map(repr, ENFORCEMENTS))}.")
    if enforcements == ("unitary",) and not parse_symmetry(classifier.symmetry).has_feature_group:
        return (SOLE_PENALTY,)
    return enforcements


def resolve_controls(
    enforcements: tuple[str, ...], controls: Sequence[str] | None
) -> tuple[str, ...]:
    """Validate the method names in `controls`. None selects the defaults for `enforcements`."""
    if SOLE_PENALTY in enforcements:
        if controls is None:
            return _PENALTY_CONTROLS
        return _validate_names(controls, "controls", _PENALTY_CONTROLS)
    if controls is None:
        return _GROUP_CONTROLS
    return _validate_names(controls, "controls", _ALL_CONTROLS)


def build_parameter_grid(
    method: str, strengths: Sequence[float], reference_model: BaseEstimator, seed: int
) -> list[Parameters]:
    """Return the classifier's parameters for each fit of a method.

    Args:
        method: The name of an enforcement or a control.
        strengths: The positive strengths of the study.
        reference_model: A classifier fitted on the same samples, which supplies the group or S.
        seed: Seeds the unrelated group and the unrelated S.

    Returns:
        One dictionary per strength, or a single one for a method without a strength. An empty
        dictionary means that the method has no symmetry to use, and so equals the baseline.
    """
    if method == "weight decay":
        # Per weight, the term is of order 1 at any size, as the normalised penalty is.
        binary_models = getattr(reference_model, "estimators_", [reference_model])
        weight_count = binary_models[0].run_.state.weights.size
        base_decay = reference_model.weight_decay
        return [{"weight_decay": base_decay + strength / weight_count} for strength in strengths]
    if method == "pull to identity":
        base_pull = reference_model.identity_pull
        return [{"identity_pull": base_pull + strength} for strength in strengths]
    if method == "unrelated group":
        group = reference_model.group_
        if group is not None:
            group = unrelated_group(group, seed=seed)
        return _build_group_grid(group, reference_model.enforce_, strengths=[0.0])
    if method in ("twirl", "augment"):
        return _build_group_grid(reference_model.group_, method, strengths=[0.0])
    if method == "outputs":
        return _build_group_grid(reference_model.group_, method, strengths)
    return _build_unitary_grid(method, strengths, reference_model, seed)


def _build_group_grid(
    group: GroupAction | None, enforce: str, strengths: Sequence[float]
) -> list[Parameters]:
    if group is None:
        return [{} for _ in strengths]
    return [{"symmetry": group, "enforce": enforce, "strength": strength} for strength in strengths]


def _build_unitary_grid(
    method: str, strengths: Sequence[float], reference_model: BaseEstimator, seed: int
) -> list[Parameters]:
    generators = reference_model.symmetry_
    if not generators:
        return [{} for _ in strengths]

    group = reference_model.group_
    parameters: Parameters = {"symmetry": generators, "enforce": "unitary"}
    if method == "unrelated S":
        parameters["symmetry"] = [
            unrelated_symmetry(generator, seed=[seed, index])
            for index, generator in enumerate(generators)
        ]
    elif group is not None:
        parameters["symmetry"] = group

    if getattr(reference_model, "circuit", None) is not None:
        penalty_options = {}
        if reference_model.symmetry_name_ or group is not None:
            # S is now passed explicitly, but still belongs to the cut at which it was derived.
            penalty_options["fixed_gates"] = "encoding"
        if reference_model.penalty_options:
            penalty_options.update(reference_model.penalty_options)
        parameters["penalty_options"] = penalty_options
    return [parameters | {"strength": strength} for strength in strengths]


def _validate_names(
    names: Sequence[str], parameter_name: str, choices: tuple[str, ...]
) -> tuple[str, ...]:
    if isinstance(names, str):
        names = [names]
    unique_names = dict.fromkeys(names)
    return tuple(validate_choice(name, parameter_name, choices) for name in unique_names)
