"""Where a fit keeps its state, so that another process can take it up. One file a stage."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.errors import TalwegError
from talweg.runtime.files import replacing

FORMAT_VERSION = 1
_SUFFIX = ".talweg-checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path | None = None
    """None keeps nothing."""
    options: Mapping[str, Any] | None = None
    figures: Floats | None = None
    """Of the data. With the options they tell this fit from another."""

    def open(self) -> bool:
        """Make the folder, and say whether it holds something of this fit."""
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
        return bool([self._read(file) for file in self._files()])

    def keep(self, stage: str, **arrays: Any) -> None:
        if self.folder is not None:
            about = json.dumps({"version": FORMAT_VERSION, "options": self.options}, default=str)
            with replacing(self.folder / f"{stage}{_SUFFIX}") as file:
                np.savez(file, about=about, figures=np.asarray(self.figures), **arrays)

    def recall(self, stage: str) -> dict[str, np.ndarray] | None:
        files = [file for file in self._files() if file.stem == stage]
        return self._read(files[0]) if files else None

    def clear(self) -> None:
        for file in self._files():
            file.unlink()

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{_SUFFIX}")) if self.folder else []

    def _read(self, file: Path) -> dict[str, np.ndarray]:
        try:
            with file.open("rb") as stream:
                arrays = dict(np.load(stream))
            about, figures = json.loads(str(arrays.pop("about"))), arrays.pop("figures")
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise TalwegError(f"{file} is damaged; remove it to repeat its stage") from error
        if about["version"] > FORMAT_VERSION:
            raise TalwegError(f"{file} is from a later talweg; upgrade talweg")
        own = json.loads(json.dumps(self.options, default=str))
        differing = [
            name
            for name, value in about["options"].items()
            if name != "workers" and own.get(name) != value
        ]
        assert self.figures is not None
        if len(figures) != len(self.figures) or not np.allclose(figures, self.figures, 1e-5, 1e-12):
            differing.append("data")
        if differing:
            raise TalwegError(
                f"{self.folder} holds the checkpoint of a fit with other {', '.join(differing)}; "
                "repeat that fit, or choose an empty folder"
            )
        return arrays
