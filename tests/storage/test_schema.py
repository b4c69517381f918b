"""Tags and stored field names are part of the file format, whatever the code calls them."""

import dataclasses
import json
from pathlib import Path
from typing import NamedTuple

import pytest

import pennylane_symreg.estimators  # noqa: F401  It registers every stored class.
from pennylane_symreg._core.storage import compute_fingerprint, read_file, storable, write_file
from pennylane_symreg._core.storage.codec import encode_value
from pennylane_symreg._core.storage.schema import SCHEMAS_BY_TAG

# The required fields of each tag, in order. A class that writes its own state has null.
STORED_FIELDS = json.loads(Path(__file__).with_name("stored_fields.json").read_text())


@storable("Interval", {"lower": "low"}, optional={"unit": None})
class RenamedInterval(NamedTuple):
    lower: float
    upper: float
    unit: str | None = None


def test_registered_tags_match_stored_list():
    schemas = SCHEMAS_BY_TAG.values()
    tags = {
        schema.tag for schema in schemas if schema.cls.__module__.startswith("pennylane_symreg")
    }
    assert tags == STORED_FIELDS.keys()


@pytest.mark.parametrize("tag", [tag for tag, names in STORED_FIELDS.items() if names])
def test_field_names_match_stored_list(tag):
    schema = SCHEMAS_BY_TAG[tag]
    if dataclasses.is_dataclass(schema.cls):
        names = [field.name for field in dataclasses.fields(schema.cls) if field.init]
    else:
        names = schema.cls._fields
    required_names = [name for name in names if name not in schema.optional]
    assert [schema.stored_names.get(name, name) for name in required_names] == STORED_FIELDS[tag]


def test_encoding_uses_stored_names_and_omits_defaults():
    assert encode_value(RenamedInterval(1.0, 2.0), []) == {"Interval": {"low": 1.0, "upper": 2.0}}


def test_optional_field_round_trips_and_changes_fingerprint(tmp_path):
    interval = RenamedInterval(1.0, 2.0, "s")
    write_file(tmp_path / "interval", interval)
    assert read_file(tmp_path / "interval") == interval
    assert compute_fingerprint(interval) != compute_fingerprint(RenamedInterval(1.0, 2.0))
