"""Symmetries of the raw samples, as a user specifies them: by name, or by maps of one sample."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.validation import validate_integer
from ..circuits.capture.batching import find_extreme_indices
from .action import ComposedAction, GroupAction, SignedAction
from .closure import NotFiniteError
from .named import GROUP_NAMES, NamedGroup, is_group_name
from .signed_map import SignedMap
from .user_maps import UserFunction, convert_indices_to_map, infer_signed_map

type Map = Callable[[np.ndarray], ArrayLike] | Sequence[int] | np.ndarray | str
"""A function of one sample, a permutation of its flat feature indices, or the name of a group."""

type StoredGroupPredicate = Callable[[GroupAction | None], bool]
"""Returns whether a resumed fit began with this group. None stands for no group."""

MISSING_MAPS_MESSAGE = (
    "This model's group has user-defined maps, and files hold no code. Pass the group again, as in "
    "`load(path, symmetry=group)`."
)

_N_VALIDATION_SAMPLES = 256  # Functions are checked on this many samples, and on the extreme ones.


class FeatureGroup:
    """The finite group that some maps of a sample generate.

    Pass it as any `symmetry=` option. The maps act on the raw sample, before any preprocessing.
    They are validated when they are first applied to data: a map that changes the sample's shape,
    maps that generate no finite group, and an inconsistent `flips_label` raise an error.

    Args:
        maps: Each is a function from one sample, as a NumPy array, to another; or a list of flat
            feature indices, for the map `x.ravel()[indices]`; or the name of a group.
        flips_label: For each map, whether it swaps the two classes. By default none does.
        axes: The axes of one sample that the named groups act on. By default they are all axes but
            the colour channels, and a shape on which that is ambiguous raises an error.
        shape: The shape in which the named groups read a flat sample, such as a flattened image.
            Any further features are padding, which every element leaves unchanged.

    Examples:
        >>> group = FeatureGroup([np.rot90, np.negative], flips_label=[False, True])
        >>> group.on(np.zeros((1, 3, 3))).order
        8
        >>> FeatureGroup("shifts", axes=0).on(np.zeros((1, 5, 2))).order
        5
    """

    def __init__(
        self,
        maps: Sequence[Map] | Map,
        flips_label: ArrayLike | None = None,
        *,
        axes: int | Sequence[int] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        self.maps = _convert_to_map_list(maps)
        self.flips_label = _validate_flips_label(flips_label, len(self.maps))
        names = [sample_map for sample_map in self.maps if isinstance(sample_map, str)]
        for name in names:
            if not is_group_name(name):
                raise ValueError(
                    f"`maps` contains {name!r}. The named groups are {', '.join(GROUP_NAMES)}."
                )
        if axes is None and shape is None:
            return
        if not names:
            raise ValueError("`axes` and `shape` apply to named groups, but `maps` holds no name.")
        if shape is not None:
            shape = [validate_integer(length, "shape") for length in np.ravel(shape).tolist()]
        for index, sample_map in enumerate(self.maps):
            if isinstance(sample_map, str):
                self.maps[index] = NamedGroup(sample_map, axes, shape)

    @property
    def name(self) -> str:
        """The names of the maps, joined by `+`."""
        return _format_group_name(self.maps)

    def on(self, samples: np.ndarray) -> GroupAction:
        """Validate the maps on `samples`, and return the group's action on that sample shape."""
        return build_group_action([self], samples)

    def __repr__(self) -> str:
        if any(self.flips_label):
            return f"FeatureGroup({self.name}, flips_label={self.flips_label})"
        return f"FeatureGroup({self.name})"


type GroupLike = FeatureGroup | GroupAction | str
"""A feature group, its action on one sample shape, or its name."""


def is_group(value: object) -> bool:
    """Return whether `value` is a feature group in any of its forms."""
    return isinstance(value, FeatureGroup | GroupAction) or is_group_name(value)


def build_group_action(
    groups: Sequence[GroupLike], samples: np.ndarray, is_stored: StoredGroupPredicate | None = None
) -> GroupAction:
    """Return the action of the group that `groups` generate together.

    Args:
        groups: Feature groups in any of their forms.
        samples: Samples along the first axis, which give the shape and validate the maps.
        is_stored: Given if a fit resumes. Its group is accepted even if a name is ambiguous.
    """
    sample_shape = samples.shape[1:]
    if any(isinstance(group, GroupAction) and not group.maps for group in groups):
        raise ValueError(MISSING_MAPS_MESSAGE)
    if len(groups) == 1 and isinstance(groups[0], GroupAction):
        action = groups[0]
        if not action.on_features:
            action.check_shape(sample_shape)
        return action

    maps, flips_label = _collect_maps(groups)
    ambiguity_message = _describe_first_ambiguity(maps, sample_shape)
    if ambiguity_message is None:
        return _build_action(maps, flips_label, samples)
    if is_stored is not None:
        action = _build_action(maps, flips_label, samples)
        if is_stored(action):
            return action
    raise ValueError(ambiguity_message)


def _convert_to_map_list(maps: Sequence[Map] | Map) -> list[Any]:
    if not isinstance(maps, list | tuple | range | np.ndarray):
        return [maps]
    entries = list(maps)
    if not entries:
        raise ValueError("`maps` is empty. Pass at least one map, such as `[np.fliplr]`.")
    if isinstance(entries[0], Integral):
        return [entries]  # A flat list of indices is one map.
    return entries


def _validate_flips_label(flips_label: ArrayLike | None, n_maps: int) -> list[bool]:
    if flips_label is None:
        return [False] * n_maps
    flags = np.ravel(flips_label)
    if flags.dtype != bool or len(flags) != n_maps:
        raise ValueError(
            f"`flips_label` is {flips_label!r}. Pass True or False for each of the {n_maps} maps."
        )
    return flags.tolist()


def _collect_maps(groups: Sequence[GroupLike]) -> tuple[list[Any], list[bool]]:
    """Return the maps of all `groups`, with each name as a `NamedGroup`, and their label flips."""
    maps = []
    flips_label: list[bool] = []
    for group in groups:
        if isinstance(group, str):
            group = FeatureGroup(group)
        for sample_map in group.maps:
            if isinstance(sample_map, str):
                sample_map = NamedGroup(sample_map)
            maps.append(sample_map)
        flips_label += group.flips_label
    return maps, flips_label


def _describe_first_ambiguity(maps: list[Any], sample_shape: tuple[int, ...]) -> str | None:
    for sample_map in maps:
        if isinstance(sample_map, NamedGroup):
            message = sample_map.describe_ambiguity(sample_shape)
            if message is not None:
                return message
    return None


def _build_action(maps: list[Any], flips_label: list[bool], samples: np.ndarray) -> GroupAction:
    """Return a `SignedAction` if every map is a signed permutation, or else a `ComposedAction`.

    Args:
        maps: Named groups, functions and lists of indices.
        flips_label: For each map, whether it swaps the two classes.
        samples: Samples along the first axis.
    """
    name = _format_group_name(maps)
    sample_shape = samples.shape[1:]
    if any(map(callable, maps)):
        samples = _select_validation_samples(samples)

    generators: list[Any] = []
    generator_flips: list[bool] = []
    functions: list[UserFunction] = []
    for index, (sample_map, is_flipping) in enumerate(zip(maps, flips_label, strict=True)):
        if isinstance(sample_map, NamedGroup):
            generators += sample_map.build_maps(sample_shape)
        elif callable(sample_map):
            function = UserFunction(sample_map, index, samples[0])
            functions.append(function)
            signed_map = infer_signed_map(function, samples)
            if signed_map is None:
                generators.append(function)
            else:
                generators.append(signed_map)
        else:
            generators.append(convert_indices_to_map(sample_map, index, samples[0].size))
        n_new_generators = len(generators) - len(generator_flips)
        generator_flips += [is_flipping] * n_new_generators

    if all(isinstance(generator, SignedMap) for generator in generators):
        try:
            return SignedAction(name, sample_shape, generators, generator_flips)
        except NotFiniteError:
            # With single-precision offsets, the group is closed only within that tolerance.
            if not any(function.is_single_precision for function in functions):
                raise
    action = ComposedAction.from_functions(name, generators, generator_flips, samples)
    if any(function.dtype is not None for function in functions):
        action.sample_dtype = samples.dtype.name
    return action


def _select_validation_samples(samples: np.ndarray) -> np.ndarray:
    """Return the samples with extreme values, followed by the first of the others."""
    extreme_indices = find_extreme_indices({"x": samples})
    first_indices = range(min(len(samples), _N_VALIDATION_SAMPLES))
    unique_indices = dict.fromkeys([*extreme_indices, *first_indices])
    return samples[list(unique_indices)]


def _format_group_name(maps: Sequence[object]) -> str:
    return "+".join(_get_map_name(sample_map, index) for index, sample_map in enumerate(maps))


def _get_map_name(sample_map: object, index: int) -> str:
    if isinstance(sample_map, str):
        return sample_map
    if isinstance(sample_map, NamedGroup):
        return sample_map.name
    name = getattr(sample_map, "__name__", "<anonymous>").strip("_")
    if name.startswith("<"):  # Such as "<lambda>".
        return f"map {index}"
    return name
