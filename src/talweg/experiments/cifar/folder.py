"""The folder of one experiment: a result for each finished trial, a checkpoint for each begun."""

import json
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from talweg.errors import TalwegError, quoted
from talweg.experiments.cifar.data import Cifar
from talweg.experiments.cifar.recipes import RUNS, Trial
from talweg.runtime.files import check_writable, replacing

FORMAT_VERSION = 1
Record = dict[str, Any]
"""A trial's `run`, `strategy`, `seed` and `settings`, and its `history` with an entry an epoch."""


class Folder:
    def __init__(self, path: Path, data: Cifar, width: int) -> None:
        path.mkdir(parents=True, exist_ok=True)
        check_writable(path / "report.md")
        self.path = path
        self.setup: dict[str, Any] = {
            "dataset": data.name,
            "width": width,
            "train_images": data.train.fingerprint(),
            "test_images": data.test.fingerprint(),
        }

    def results(self) -> list[Record]:
        """Those of all trials that have finished, in this call or any before."""
        records = []
        for path in sorted(self.path.glob("*-seed*.json")):
            try:
                record = _checked(json.loads(path.read_bytes()), self.setup, path)
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise _damaged(path) from error
            if record["run"] in RUNS:  # Seeds of two different recipes must not be averaged.
                _checked(record, asdict(RUNS[record["run"]]), path)
            records.append(record)
        return records

    def has_result(self, trial: Trial) -> bool:
        return self._file(trial, "json").exists()

    def has_checkpoint(self, trial: Trial) -> bool:
        return self._file(trial, "checkpoint").exists()

    def save_result(self, trial: Trial, history: list[Record]) -> None:
        with replacing(self._file(trial, "json")) as file:
            file.write(json.dumps(self._record(trial, history), indent=1).encode())
        self._file(trial, "checkpoint").unlink(missing_ok=True)

    def save_checkpoint(self, trial: Trial, history: list[Record], state: dict[str, Any]) -> None:
        path = self._file(trial, "checkpoint")
        with replacing(path) as file:
            try:
                torch.save(self._record(trial, history) | {"state": state}, file)
            except RuntimeError as error:  # It hides the OSError of a full disk in one.
                raise TalwegError(f"cannot write {path}: {error.__context__ or error}") from error

    def load_checkpoint(self, trial: Trial) -> Record:
        path = self._file(trial, "checkpoint")
        try:
            record = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            raise _damaged(path) from error
        return _checked(record, self._settings(trial), path)

    def _file(self, trial: Trial, kind: str) -> Path:
        return self.path / f"{trial}.{kind}"

    def _settings(self, trial: Trial) -> dict[str, Any]:
        return self.setup | asdict(trial.run) | {"epochs": trial.epochs}

    def _record(self, trial: Trial, history: list[Record]) -> Record:
        return {
            "version": FORMAT_VERSION,
            "run": trial.name,
            "strategy": trial.strategy,
            "seed": trial.seed,
            "settings": self._settings(trial),
            "history": history,
        }


def _checked(record: Any, settings: dict[str, Any], path: Path) -> Record:
    version = record.get("version") if isinstance(record, dict) else None
    if version not in (None, FORMAT_VERSION):
        raise TalwegError(f"{path} has format {quoted(version)}; upgrade talweg")
    if version is None or not record.keys() >= {"run", "strategy", "settings", "history"}:
        raise _damaged(path)
    for name, value in settings.items():
        if record["settings"].get(name, value) != value:
            other = name.replace("_", " ")
            raise TalwegError(f"{path} was trained with other {other}; choose another --out")
    return record


def _damaged(path: Path) -> TalwegError:
    return TalwegError(f"{path} is damaged; delete it to train that run again")
