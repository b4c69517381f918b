"""Validation, types, storage and the workarounds for other libraries, which all layers use."""
