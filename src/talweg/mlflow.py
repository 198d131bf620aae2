"""An MLflow flavor. It stores the model file, which runs no code when it is opened."""

import sys
from pathlib import Path
from typing import Any

import talweg
from talweg.errors import TalwegError, quoted
from talweg.runtime.extras import require

require("talweg.mlflow", "mlflow", "pandas")

import mlflow.artifacts  # noqa: E402
import mlflow.pyfunc  # noqa: E402
from mlflow.models import Model, ModelSignature  # noqa: E402
from mlflow.models.utils import _save_example  # noqa: E402

FLAVOR_NAME = "talweg"
_FILE = "model.talweg"
_METHODS = "predict", "predict_proba"


def save_model(
    model: Any,
    path: str | Path,
    mlflow_model: Model | None = None,
    signature: ModelSignature | None = None,
    input_example: Any = None,
    pyfunc_predict_fn: str = "predict",
    extra_pip_requirements: list[str] | None = None,
    metadata: dict[str, Any] | None = None,
) -> None:
    """Write a fitted estimator or Spark model to a new folder. The options are `mlflow.sklearn`'s.

    No signature is inferred, as MLflow would then refuse an integer column with a missing cell.
    """
    model, folder = model.toLocal() if hasattr(model, "toLocal") else model, Path(path)
    if pyfunc_predict_fn not in _METHODS or not hasattr(model, pyfunc_predict_fn):
        raise TalwegError(f"a {type(model).__name__} cannot serve {quoted(pyfunc_predict_fn)}")
    if not hasattr(model, "model_"):
        raise TalwegError("only a fitted talweg model can be saved")
    if folder.exists() and any(folder.iterdir()):
        raise TalwegError(f"cannot write {folder}: the folder is not empty")
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / _FILE)
    described = mlflow_model or Model()
    described.signature, described.metadata = signature, metadata
    if input_example is not None:
        _save_example(described, input_example, str(folder))
    requirements = [f"talweg=={talweg.__version__}", f"mlflow=={mlflow.__version__}"]
    requirements += extra_pip_requirements or ()
    (folder / "requirements.txt").write_text("".join(f"{x}\n" for x in requirements))
    python = ".".join(map(str, sys.version_info[:3]))
    (folder / "python_env.yaml").write_text(
        f"python: {python}\nbuild_dependencies: [pip]\ndependencies: [-r requirements.txt]\n"
    )
    described.add_flavor(FLAVOR_NAME, talweg_version=talweg.__version__, data=_FILE)
    mlflow.pyfunc.add_to_model(
        described, __name__, python_env="python_env.yaml", predict_fn=pyfunc_predict_fn
    )
    described.save(str(folder / "MLmodel"))


def log_model(model: Any, name: str = "model", **options: Any) -> Any:
    """Log it to the current run. `options` are those of `save_model` and MLflow's `Model.log`."""
    return Model.log(None, sys.modules[__name__], name=name, model=model, **options)


def load_model(model_uri: str, dst_path: str | None = None) -> Any:
    """The `Regressor` or `Classifier` at a path, or at a `models:/` or `runs:/` URI."""
    folder = mlflow.artifacts.download_artifacts(str(model_uri), dst_path=dst_path)
    return _load_pyfunc(folder)


def _load_pyfunc(path: str) -> Any:
    """MLflow calls this by its name."""
    return talweg.load(Path(path, _FILE))
