"""Convert nested values to JSON plus a list of arrays, and back.

Numbers, strings and lists are plain JSON. Anything else is an object with one key, which names
its type: `{"tuple": [...]}`, `{"array": 3}` (an index into the arrays), `{"Circuit": {...}}`.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..samples import FloatView
from .migrations import migrate_fields
from .schema import SCHEMAS_BY_CLASS, SCHEMAS_BY_TAG


def encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return `value` as JSON data, and append the arrays that it holds to `arrays`."""
    schema = SCHEMAS_BY_CLASS.get(type(value))
    if schema is not None:
        fields = schema.extract_fields(value)
        return {schema.tag: {name: encode_value(field, arrays) for name, field in fields.items()}}
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case complex():
            return {"complex": encode_value([value.real, value.imag], arrays)}
        case list():
            return [encode_value(item, arrays) for item in value]
        case tuple() | range():
            return {"tuple": encode_value(list(value), arrays)}
        case dict():
            return {"dict": [encode_value(list(pair), arrays) for pair in value.items()]}
        case np.ndarray() if value.dtype == object:
            return {"objects": encode_value([list(value.shape), list(value.flat)], arrays)}
        case FloatView():
            arrays.append(value)  # type: ignore[arg-type]
            return {"array": len(arrays) - 1}
        case np.ndarray():
            arrays.append(np.asarray(value))
            return {"array": len(arrays) - 1}
    raise TypeError(
        f"A {type(value).__name__} cannot be stored, because files hold data and never code. "
        "Replace it with numbers, strings, lists or arrays."
    )


def decode_value(data: object, arrays: Sequence[np.ndarray], version: int) -> Any:
    """Invert `encode_value`.

    Args:
        data: The JSON data.
        arrays: The arrays that it refers to by index.
        version: The format version in which it was written.
    """
    if isinstance(data, list):
        return [decode_value(item, arrays, version) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, content),) = data.items()
    match tag:
        case "float":
            return float(content)
        case "complex":
            return complex(*decode_value(content, arrays, version))
        case "tuple":
            return tuple(decode_value(content, arrays, version))
        case "dict":
            return dict(decode_value(content, arrays, version))
        case "objects":
            shape, items = decode_value(content, arrays, version)
            return np.fromiter(items, dtype=object).reshape(shape)
        case "array":
            return arrays[content]
    if tag not in SCHEMAS_BY_TAG:
        raise ValueError(f"it holds a {tag!r}, which this release does not know")
    fields = {name: decode_value(item, arrays, version) for name, item in content.items()}
    return SCHEMAS_BY_TAG[tag].create_instance(migrate_fields(tag, fields, version))


def compute_fingerprint(value: Any) -> str:
    """Return a SHA-256 digest of any value that can be stored."""
    arrays: list[np.ndarray] = []
    digest = hashlib.sha256(json.dumps(encode_value(value, arrays)).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        chunks: Iterable[np.ndarray] = [array]
        if isinstance(array, FloatView):
            chunks = array.iterate_chunks()
        for chunk in chunks:
            digest.update(chunk.ravel().view(np.uint8).data)
    return digest.hexdigest()
