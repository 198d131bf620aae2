"""The MLflow flavor, against a real store in a local folder."""

import pytest

from talweg import Classifier, Regressor, TalwegError


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.chdir(tmp_path)
    import mlflow

    return mlflow


def test_a_model_logs_and_loads(mlflow, churn, tmp_path):
    import talweg.mlflow

    model, rows = Classifier().fit(churn, "churned"), churn.drop(columns="churned")
    with mlflow.start_run() as run:
        logged = talweg.mlflow.log_model(model, input_example=rows[:3], registered_model_name="m")
        talweg.mlflow.log_model(model, "odds", pyfunc_predict_fn="predict_proba")
    for uri in (logged.model_uri, "models:/m/1"):
        assert (
            talweg.mlflow.load_model(uri).predict_proba(rows) == model.predict_proba(rows)
        ).all()
        assert (mlflow.pyfunc.load_model(uri).predict(rows) == model.predict(rows)).all()
    served = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/odds")
    assert (served.predict(rows) == model.predict_proba(rows)).all()
    files = {path.name for path in tmp_path.rglob("*")}
    assert {"model.talweg", "input_example.json"} <= files
    assert not [name for name in files if name.endswith((".pkl", ".pickle"))]


def test_bad_input_writes_nothing(mlflow, profits, tmp_path):
    import talweg.mlflow

    with pytest.raises(TalwegError, match="only a fitted"):
        talweg.mlflow.save_model(Regressor(), "saved")
    model = Regressor().fit(profits, "profit")
    with pytest.raises(TalwegError, match="Regressor cannot serve 'predict_proba'"):
        talweg.mlflow.save_model(model, "saved", pyfunc_predict_fn="predict_proba")
    assert not any(tmp_path.iterdir())
    talweg.mlflow.save_model(model, "saved")
    with pytest.raises(TalwegError, match="not empty"):
        talweg.mlflow.save_model(model, "saved")
