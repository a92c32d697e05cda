"""The files that stand for tables, images and in-memory results of the caller."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

# A new run empties `.corral`, but ignores the other names with that prefix.
RUN_SUBDIRECTORY = ".corral-inputs"
HASH_DIGITS = 32


class InputFiles:
    """Writes files that are named by their contents, so that a run's settings identify those contents.

    With an output directory, the files are kept in it for as long as its run refers to them, so that the
    run can be resumed. Without one, they are deleted on leaving the context.
    """

    def __init__(self, output_directory: str | os.PathLike[str] | None) -> None:
        self._output_directory = output_directory
        self._directory: Path | None = None
        self._created_directories: list[Path] = []
        self._name_by_path: dict[Path, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _type: type[BaseException] | None, error: BaseException | None, _traceback: TracebackType | None
    ) -> None:
        if self._directory is None:
            return
        for path, name in self._name_by_path.items():
            if error is not None and path.name in str(error):
                error.add_note(f"{path.name} stands for the object that was given as {name}")
        references = self._read_references(self._directory)
        for path in self._directory.iterdir():
            if path.name in references:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for directory in self._created_directories:
            # It is not empty if a run has started.
            with suppress(OSError):
                directory.rmdir()

    def write_file(self, name: str, suffix: str, blocks: Iterable[bytes]) -> str:
        """Write `blocks`, which are the value of the argument `name`, and return the absolute path."""
        directory = self._directory = self._directory or self._create_directory()
        digest = hashlib.sha256()
        partial_path = directory / f"partial-{os.urandom(8).hex()}"
        with open(partial_path, "wb") as file:
            for block in blocks:
                digest.update(block)
                file.write(block)
        path = directory / f"{name}-{digest.hexdigest()[:HASH_DIGITS]}{suffix}"
        # Replacing the file would change its times, which the run has recorded.
        if not path.exists():
            partial_path.rename(path)
        self._name_by_path[path] = name
        return str(path)

    def write_directory(self, name: str, digest: str, write_contents: Callable[[Path], object]) -> Path:
        """Return the directory for contents with the hash `digest`. Calls `write_contents` if it is new."""
        directory = self._directory = self._directory or self._create_directory()
        path = directory / f"{name}-{digest[:HASH_DIGITS]}"
        if not path.exists():
            partial_path = directory / f"partial-{os.urandom(8).hex()}"
            write_contents(partial_path)
            partial_path.rename(path)
        return path

    def _create_directory(self) -> Path:
        if self._output_directory is None:
            self._created_directories = [Path(tempfile.mkdtemp(prefix="corral-inputs-"))]
            return self._created_directories[0]
        directory = Path(self._output_directory, RUN_SUBDIRECTORY).expanduser().resolve()
        self._created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def _read_references(self, directory: Path) -> str:
        """Return the text of the run's settings, and of a study's manifest if it is one of the files."""
        settings_path = directory.parent / "run.json" if self._output_directory is not None else None
        if settings_path is None or not settings_path.exists():
            return ""
        settings = settings_path.read_text("utf-8")
        manifests = [path for path in directory.glob("manifest-*") if path.name in settings]
        return settings + "".join(path.read_text("utf-8") for path in manifests)
