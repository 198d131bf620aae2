"""The packages that only some jobs need, and the one line that says how to get a missing one."""

import os
import shutil
import sysconfig
from importlib.util import find_spec

from talweg.errors import TalwegError

REQUIREMENTS = {
    "cryptography": "cryptography>=43",
    "deltalake": "deltalake>=1.8",
    "duckdb": "duckdb>=1.5",
    "grpc_status": "grpcio-status>=1.56",
    "huggingface_hub": "huggingface-hub>=0.30",
    "matplotlib": "matplotlib>=3.9",
    "mlflow": "mlflow-skinny>=3.19",
    "onnx": "onnx>=1.17",
    "pandas": "pandas>=2.2",
    "PIL": "pillow>=10",
    "pyiceberg": "pyiceberg>=0.12",
    "pyspark": "pyspark>=3.5",
    "torch": "torch>=2.11",
    "tpcgen-cli": "tpcgen-cli>=4.0",
    "zstandard": "zstandard>=0.25",
}
"""From a module or program to its requirement, as the extras of pyproject.toml have it."""


class MissingExtraError(TalwegError, ImportError):
    """One line on the command line, and an ordinary failed import elsewhere."""


def missing(job: str, *names: str) -> MissingExtraError:
    """It names the packages, since `talweg[extra]` would be looked for in an index."""
    words = " ".join(f'"{REQUIREMENTS[name]}"' for name in names)
    return MissingExtraError(f"{job} needs {' and '.join(names)}: pip install {words}")


def require(job: str, *names: str) -> None:
    """A name with a hyphen is a program, and any other a module."""
    if absent := [x for x in names if (find_program if "-" in x else find_spec)(x) is None]:
        raise missing(job, *absent)


def find_program(name: str) -> str | None:
    """pip puts it beside our own, which need not be on the PATH."""
    places = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return shutil.which(name, path=places)
