"""List the files of a data set, through symbolic links."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...errors import StorageError

_SYSTEM_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "__pycache__",
    "desktop.ini",
    "ehthumbs.db",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


def list_entries(directory: Path, root: Path, exclude: Sequence[str]) -> list[Path]:
    """Return the sorted entries of a directory, except hidden, system and excluded ones.

    Args:
        directory: The directory to list.
        root: The directory of the data set.
        exclude: Glob patterns, matched from the right against each path relative to `root`.

    Raises:
        StorageError: An entry is a broken symbolic link.
    """
    entries = []
    for path in sorted(directory.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_NAMES:
            continue
        if any(path.relative_to(root).match(pattern) for pattern in exclude):
            continue
        if path.info.is_symlink() and not path.exists():
            raise StorageError(
                f"{path} is a broken symbolic link to {path.readlink()}. Restore its target, or "
                f"pass `exclude={path.name!r}` to skip it."
            )
        entries.append(path)
    return entries


def list_class_files(class_directory: Path, root: Path, exclude: Sequence[str]) -> list[Path]:
    """Return the files below a class directory. Each directory is read once, so cycles end.

    Args:
        class_directory: A subdirectory of `root`.
        root: The directory of the data set.
        exclude: As in `list_entries`.

    Raises:
        StorageError: A symbolic link is broken, or points to a directory above `root`.
    """
    resolved_root = root.resolve()
    visited_directories = {resolved_root}

    def walk_directory(directory: Path) -> Iterator[Path]:
        target = directory.resolve()
        if target in visited_directories:
            return
        if target in resolved_root.parents:
            raise StorageError(
                f"{directory} is a symbolic link to {target}, which contains the whole data set. "
                f"Remove it, or pass `exclude={directory.name!r}` to skip it."
            )
        visited_directories.add(target)
        for path in list_entries(directory, root, exclude):
            if path.info.is_dir():
                yield from walk_directory(path)
            elif path.info.is_file():
                yield path

    return list(walk_directory(class_directory))
