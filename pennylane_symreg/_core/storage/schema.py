"""The tag and the field names under which each class is stored.

They enter saved files and checkpoint fingerprints, so they stay fixed when the code is renamed.
"""

import dataclasses
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

_EMPTY_MAPPING: Mapping[str, Any] = MappingProxyType({})


@dataclasses.dataclass(frozen=True)
class Schema:
    """The stored form of one class. `storable` describes the fields."""

    cls: Any
    tag: str
    stored_names: Mapping[str, str]
    optional: Mapping[str, object]

    def extract_fields(self, instance: Any) -> dict[str, Any]:
        """Return the fields of `instance`, by stored name."""
        if hasattr(instance, "_to_state"):
            fields = instance._to_state()
        elif dataclasses.is_dataclass(instance):
            names = [field.name for field in dataclasses.fields(instance) if field.init]
            fields = {name: getattr(instance, name) for name in names}
        else:
            fields = instance._asdict()
        return {
            self.stored_names.get(name, name): value
            for name, value in fields.items()
            if name not in self.optional or value != self.optional[name]
        }

    def create_instance(self, fields: Mapping[str, Any]) -> Any:
        """Build and validate an instance from its `fields`, which are keyed by stored name."""
        code_names = {stored_name: name for name, stored_name in self.stored_names.items()}
        state = {code_names.get(name, name): value for name, value in fields.items()}
        if hasattr(self.cls, "_from_state"):
            instance = self.cls._from_state(state)
        else:
            instance = self.cls(**state)
        if hasattr(instance, "_check_loaded"):
            instance._check_loaded()
        return instance


# Reading a file builds these classes and no others, so a file cannot choose what code runs.
SCHEMAS_BY_TAG: dict[str, Schema] = {}
SCHEMAS_BY_CLASS: dict[type, Schema] = {}


def storable[T: type](
    tag: str,
    stored_names: Mapping[str, str] = _EMPTY_MAPPING,
    *,
    optional: Mapping[str, object] = _EMPTY_MAPPING,
) -> Callable[[T], T]:
    """Return a class decorator that allows instances of the class in files.

    A dataclass or named tuple is stored by its fields. Any other class defines `_to_state(self)`,
    which returns a dict, and the class method `_from_state(cls, state)`. A method
    `_check_loaded(self)` refuses field values that no constructor call could have produced.

    Args:
        tag: The name of the class in files.
        stored_names: The name in files of each field that has another name in the code.
        optional: The default of each field that is omitted while it has that value. Adding such a
            field changes no existing fingerprint.
    """

    def register_class(cls: T) -> T:
        existing_schema = SCHEMAS_BY_TAG.get(tag)
        if existing_schema is not None and existing_schema.cls.__module__ != cls.__module__:
            module_name = existing_schema.cls.__module__
            raise TypeError(f"{module_name} already has the tag {tag!r}. Pass another.")
        schema = Schema(cls, tag, dict(stored_names), dict(optional))
        SCHEMAS_BY_TAG[tag] = schema
        SCHEMAS_BY_CLASS[cls] = schema
        return cls

    return register_class


def get_stored_fields(instance: object) -> dict[str, Any]:
    """Return the fields of a storable `instance`, by stored name."""
    return SCHEMAS_BY_CLASS[type(instance)].extract_fields(instance)
