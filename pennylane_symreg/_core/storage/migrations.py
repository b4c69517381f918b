"""Migrate files and checkpoints from earlier format versions.

Stored values are converted once, as they are read. Fields have their stored names here. A run that
began in an earlier version also keeps that version's `Conventions`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .schema import SCHEMAS_BY_TAG

type Fields = dict[str, Any]

_CLASSIFIER_TAGS = ("QNNClassifier", "QCNNClassifier", "QCNNSearch")
_ESTIMATOR_TAGS = (*_CLASSIFIER_TAGS, "QNNRegressor", "QCNNRegressor", "PatchQGAN")
_SEARCH_TABLES = ("history_", "leaderboard_", "front_", "device_leaderboard_")


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """The defaults that have changed between format versions. Each is true today."""

    twirls_discovered_group: bool = True  # Otherwise `"discover"` adds Eq. 13.
    shares_circuit_among_classes: bool = True  # Otherwise many classes are one-vs-rest.
    infers_real_states: bool = True  # Otherwise real samples of norm 1 are a table.
    scores_balanced_accuracy: bool = True  # Otherwise a search reports accuracy on any classes.
    # Otherwise a QGAN has one pixel range for a whole table, and reads channels on the last axis.
    detects_pixel_layout: bool = True
    rejects_ambiguous_samples: bool = True  # Otherwise real samples of norm 1 are states.
    reads_fourth_channel: bool = True  # Otherwise it is left out as alpha.
    keeps_sample_dtype: bool = True  # Otherwise a user's circuit gets floating-point samples.
    updates_preprocessing: bool = True  # Otherwise a warm start leaves the preprocessing as it is.


_VERSION_2_CONVENTIONS = Conventions(
    rejects_ambiguous_samples=False,
    reads_fourth_channel=False,
    keeps_sample_dtype=False,
    updates_preprocessing=False,
)
_VERSION_1_CONVENTIONS = replace(
    _VERSION_2_CONVENTIONS,
    twirls_discovered_group=False,
    shares_circuit_among_classes=False,
    infers_real_states=False,
    scores_balanced_accuracy=False,
    detects_pixel_layout=False,
)
CURRENT_CONVENTIONS = Conventions()


def get_conventions(version: int) -> Conventions:
    """Return the conventions of a run that began in this format `version`."""
    if version == 1:
        return _VERSION_1_CONVENTIONS
    if version == 2:
        return _VERSION_2_CONVENTIONS
    return CURRENT_CONVENTIONS


def migrate_run(record: Fields) -> Fields:
    """Complete the `record` of a checkpoint's run.

    Version 1 did not record where a run began. Versions 1 and 2 recorded no seed: without an
    integer `random_state`, they seeded S and the validation split with 0.
    """
    return {"began_in": 1, "seed": 0, **record}


def get_assumed_settings(stored_names: Collection[str], settings: Mapping[str, Any]) -> Fields:
    """Return the values to assume for those `settings` that an old checkpoint did not record.

    `stored_names` are the names of the settings that it did record.
    """
    if "backend" in stored_names or "backend" not in settings:
        return {}
    # Version 1 identified a backend only by these two settings. Without either, it was exact.
    assumed_settings: Fields = {"backend": None}
    if settings["shots"] or settings["device"]:
        assumed_settings["backend"] = settings["backend"]
    if isinstance(settings["symmetry"], dict):  # It identified such a list only by the bits of S.
        assumed_settings["symmetry"] = settings["symmetry"]
    return assumed_settings


def list_setting_variants(settings: Mapping[str, object]) -> list[Fields]:
    """Return a search's `settings` in each form that a saved search may have hashed them."""
    version_1_settings = {name: value for name, value in settings.items() if name != "backend"}
    return [dict(settings), version_1_settings]


def migrate_fields(tag: str, fields: Fields, version: int) -> Fields:
    """Convert the stored fields of one object to the current format.

    Args:
        tag: The tag of the object's class.
        fields: Its fields. The objects inside them are already migrated.
        version: The format version of the file.
    """
    if version < 2:
        _migrate_to_version_2(tag, fields)
    if version < 3:
        _migrate_to_version_3(tag, fields)
    if version < 4:
        _migrate_to_version_4(tag, fields)
    if version < 5:
        _migrate_to_version_5(tag, fields)
    return fields


def _migrate_to_version_2(tag: str, fields: Fields) -> None:
    # Version 1 stored the head's two parameters after the weights.
    if tag == "TrainState":
        params = fields.pop("params")
        fields["weights"] = params[:-2]
        fields["head"] = params[-2:]
    elif tag == "Trial":
        fields["params"] = tuple((params[:-2], params[-2:]) for params in fields["params"])
        # Only an untrained head has an offset of exactly 0.
        fields["n_parameters"] = sum(
            len(weights) + 2 * bool(offset) for weights, (_, offset) in fields["params"]
        )
        fields["score"] = fields["accuracy"]
    elif tag in _CLASSIFIER_TAGS:
        _migrate_classifier(tag, fields["params"], fields["fitted"])
    elif tag == "PatchQGAN":
        fields["fitted"].setdefault("channels_first_", False)


def _migrate_classifier(tag: str, params: Fields, fitted: Fields) -> None:
    """Convert the conventions of version 1 to explicit parameters, in place.

    Args:
        tag: The tag of the estimator's class.
        params: Its constructor parameters.
        fitted: Its fitted attributes.
    """
    classes = fitted["classes_"]
    is_multiclass = len(classes) > 2
    fitted |= {"enforce_": "unitary", "group_": None, "movement_": None}
    if params["symmetry"] == "discover":
        params["enforce"] = "unitary"
    if is_multiclass:
        params["multi_class"] = "ovr"
    if tag == "QCNNSearch":
        fitted["metric_"] = "accuracy"
        preprocessor = fitted["best_estimator_"].preprocessor_
    else:
        fitted["coding_"] = _get_class("Classes")(is_multiclass, classes)
        preprocessor = fitted["preprocessor_"]
    is_table = len(preprocessor.input_shape) == 1 and preprocessor.centre is not None
    if is_table and params["preset"] == "default" and params["encoding"] == "amplitude":
        params["preprocess"] = "standardize"  # Even if its samples have norm 1.


def _migrate_to_version_3(tag: str, fields: Fields) -> None:
    if tag == "Preprocessor":
        fields |= {"n_channels": 3, "dtype": None, "moments": None}
    if tag in _ESTIMATOR_TAGS:
        # Without an integer `random_state`, S and the validation split had the seed 0.
        seed = fields["params"]["random_state"]
        if seed is None:
            seed = 0
        fields["fitted"]["seed_"] = seed
    if tag == "QCNNSearch":
        fields["fitted"]["initial_format_"] = 2
        _migrate_gate_counts(fields["fitted"])


def _migrate_gate_counts(fitted: Fields) -> None:
    """Convert the `two_wire_gates` of a search's tables from one block to the whole circuit."""
    if not isinstance(fitted["space_"], _get_class("GateSpace")):
        return
    layout = fitted["best_estimator_"]._build_fitted_layout()
    for table in _SEARCH_TABLES:
        for row in fitted.get(table, ()):
            row["block_two_wire_gates"] = row["two_wire_gates"]
            row["two_wire_gates"] = layout.count_two_wire_gates(row["block_two_wire_gates"])


def _migrate_to_version_4(tag: str, fields: Fields) -> None:
    # A search with a fixed wiring stored bare blocks, and the space of those.
    if tag == "Trial" and not isinstance(fields["block"], _get_class("Architecture")):
        fields["block"] = _get_class("Architecture")((fields["block"],))
    if tag == "QCNNSearch" and isinstance(fields["fitted"]["space_"], _get_class("GateSpace")):
        fields["fitted"]["space_"] = _get_class("WideSpace")(fields["fitted"]["space_"])
    if tag == "Trial" and fields["score"] is None:  # From a search that began in version 1.
        fields["score"] = fields["accuracy"]
    # A model of a user's circuit ignored `encoding="angle"`, which was once the default.
    is_qnn = tag in ("QNNClassifier", "QNNRegressor")
    if is_qnn and fields["params"]["weight_shapes"] is not None:
        fields["params"]["encoding"] = None


def _migrate_to_version_5(tag: str, fields: Fields) -> None:
    # These defaults now come from the preset. As explicit values, they would override another one.
    if tag in ("QNNClassifier", "QNNRegressor"):
        _clear_defaults(fields["params"], {"topology": "chain"})
    elif tag in ("QCNNClassifier", "QCNNRegressor", "QCNNSearch"):
        _clear_defaults(fields["params"], {"encoding": "amplitude", "block": "hkp8"})


def _clear_defaults(params: Fields, defaults: Mapping[str, str]) -> None:
    """Set each of `params` to None if it has its value in `defaults`."""
    for name, default in defaults.items():
        if isinstance(params.get(name), str) and params[name] == default:
            params[name] = None


def migrate_search_state(state: Any, conventions: Conventions) -> Any:
    """Return a stored search `state` whose scores all follow the `conventions` of its run.

    Version 2 scored the later rounds of a search from version 1 by balanced accuracy.
    """
    if conventions.scores_balanced_accuracy:
        return state
    return state.map_trials(lambda trial: trial._replace(score=trial.accuracy))


def _get_class(tag: str) -> Any:
    return SCHEMAS_BY_TAG[tag].cls
