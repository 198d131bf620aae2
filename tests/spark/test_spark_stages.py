"""The `pyspark.ml` estimators, among Spark's own stages."""

import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, evaluation, feature, tuning
from pyspark.ml.linalg import Vectors
from scipy import sparse
from shops import assert_same_optimum, shops

import talweg
from talweg import TalwegError
from talweg.settings import Settings
from talweg.spark import Classifier, Regressor, load

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]
TABLE = shops().rename(columns={"unit.price": "price"})
CHURN = TABLE.drop(columns="profit").assign(label=(TABLE.profit < 50).astype(int))

RELOAD = """
import json, sys
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession

spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
doubling, stage = PipelineModel.load(sys.argv[2]).stages
stage.write().overwrite().save(sys.argv[4])
scored = stage.load(sys.argv[4]).transform(doubling.transform(spark.read.parquet(sys.argv[3])))
print(json.dumps([row.prediction for row in scored.collect()]))
"""


def column(frame, name):
    return np.array([row[0] for row in frame.select(name).collect()])


def test_every_setting_is_a_parameter(spark, tmp_path):
    names = {field.name for field in fields(Settings)} - {"spark"}
    stage = Regressor(weight="w", ignore=["id"]).setLabelCol("y").setLearningRate(0.5)
    assert set(stage._settings()) == names
    assert (stage.getWeightCol(), stage.getOrDefault(stage.learning_rate)) == ("w", 0.5)
    with pytest.raises(TalwegError, match="no parameter 'labelcol'; did you mean 'labelCol'"):
        Regressor(labelcol="y")
    stage.save(str(tmp_path / "stage"))
    loaded = Regressor.load(str(tmp_path / "stage"))
    assert (loaded.getLabelCol(), loaded.getIgnore(), loaded.uid) == ("y", ["id"], stage.uid)


def test_a_saved_pipeline_predicts_in_a_new_process_as_the_local_model(
    spark, connect_address, tmp_path
):
    table = TABLE.assign(
        profit=TABLE.profit + 200 * TABLE.change.fillna(0) * (TABLE.city == "Bern")
    )
    table.to_parquet(tmp_path / "shops.parquet")
    doubling = feature.SQLTransformer(statement="select *, 2 * price as twice from __THIS__")
    stage = Regressor(labelCol="profit", featuresCols=["twice", "change", "city"], model="fm")
    stage.setParams(l2=0.001, exchange="server")
    fitted = Pipeline(stages=[doubling, stage]).fit(spark.read.parquet(f"{tmp_path}/shops.parquet"))
    fitted.save(str(tmp_path / "pipeline"))
    files = tmp_path / "pipeline", tmp_path / "shops.parquet", tmp_path / "overwritten"
    (files[-1] / "data").mkdir(parents=True)
    command = [sys.executable, "-c", RELOAD, connect_address, *files]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert not done.returncode, done.stderr
    local = fitted.stages[-1].toLocal()
    expected = local.predict(TABLE.assign(twice=2 * TABLE.price))
    assert json.loads(done.stdout) == pytest.approx(expected, rel=1e-12)
    assert local.summary_["rank"] and np.corrcoef(expected, table.profit)[0, 1] > 0.85


def test_cross_validation_with_sparks_evaluators(spark):
    frame, stage = spark.createDataFrame(pa.table(CHURN)), Classifier()
    grid = tuning.ParamGridBuilder().addGrid(stage.l2, [1e4, 0.001]).build()
    judge = evaluation.MulticlassClassificationEvaluator(metricName="logLoss")
    search = tuning.CrossValidator(
        estimator=stage, estimatorParamMaps=grid, evaluator=judge, numFolds=2, parallelism=2
    )
    best = search.fit(frame).bestModel
    local = talweg.Classifier(l2=0.001).fit(CHURN, "label")
    assert_same_optimum(best.toLocal(), local)
    scored, metrics = best.transform(frame), best.evaluate(frame)
    assert scored.columns == [*CHURN.columns, "prediction", "probability", "rawPrediction"]
    assert judge.evaluate(scored) == pytest.approx(metrics["loss"])
    area = evaluation.BinaryClassificationEvaluator(numBins=0).evaluate(scored)
    assert area == pytest.approx(metrics["auc"])
    assert metrics["loss"] == pytest.approx(local.evaluate(CHURN)["loss"], rel=1e-4)


def test_a_local_model_scores_on_spark_with_its_own_labels(spark, tmp_path):
    table = CHURN.assign(label=np.where(CHURN.label, "left", "stayed"))
    local = talweg.Classifier(l2=0.001).fit(table, "label")
    local.save(tmp_path / "model")
    table.loc[:4, "city"] = "Quito"
    frame, stage = spark.createDataFrame(pa.table(table)), load(tmp_path / "model")
    scored = stage.transform(frame.drop("label"))
    assert column(scored, "prediction").tolist() == local.predict(table).tolist()
    assert column(scored, "probability") == pytest.approx(local.predict_proba(table))
    assert stage.evaluate(frame)["unseen"] == {"city": 5}
    with pytest.raises(TalwegError, match="no column 'city'"):
        stage.transform(frame.drop("city"))
    with pytest.raises(TalwegError, match="already has 'prediction'"):
        stage.transform(scored)


@pytest.mark.every_spark
@pytest.mark.parametrize("density", [1.0, 0.2])
def test_vectors_fit_as_an_array_or_a_sparse_matrix_does(spark, density):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(300, 12)) * (random.random((300, 12)) < density)
    target = matrix @ np.arange(12.0) + random.normal(size=300)
    vectors = [Vectors.dense(row) for row in matrix]
    vectors[20:] = [
        Vectors.sparse(12, {at: x for at, x in enumerate(row) if x}) if density < 1 else row
        for row in vectors[20:]
    ]
    rows = [(vector, float(y), "unused") for vector, y in zip(vectors, target, strict=True)]
    frame = spark.createDataFrame(rows, ["features", "label", "note"])
    model = Regressor(l2=0.01).fit(frame)
    given = matrix if density == 1 else sparse.csr_array(matrix)
    local = talweg.Regressor(l2=0.01).fit(given, target)
    assert_same_optimum(model.toLocal(), local)
    predicted = column(model.transform(frame), "prediction")
    assert predicted == pytest.approx(model.toLocal().predict(given))


def test_a_vector_hides_the_columns_that_it_was_made_from(spark, random, tmp_path):
    X = random.normal(50, 9, (200, 2))
    frame = spark.createDataFrame(pa.table({"x0": X[:, 0], "x1": X[:, 1], "label": X @ [2, -1]}))
    steps = [
        feature.VectorAssembler(inputCols=["x1", "x0"], outputCol="features"),
        Regressor(l2=np.float64(0), validation=None, ignore=set()),
    ]
    fitted = Pipeline(stages=steps).fit(frame)
    for stage in (fitted.stages[1], steps[1].copy().setParams(validation=frame)):
        for _ in range(2):
            stage.write().overwrite().save(str(tmp_path / stage.uid))
    stage = type(fitted.stages[1]).load(str(tmp_path / fitted.stages[1].uid))
    vectors = steps[0].transform(frame)
    np.testing.assert_allclose(column(stage.transform(vectors), "prediction"), X @ [2, -1])
    assert stage.getOrDefault("l2") == 0
    with pytest.raises(TalwegError, match="already has 'prediction'"):
        stage.transform(vectors.withColumn("Prediction", frame.x0))


def test_a_tuners_column_is_no_feature_and_java_may_spell_the_zone(spark):
    table = CHURN.assign(at=np.datetime64("2024-01-01") + np.arange(len(CHURN)).astype("m8[h]"))
    frame = spark.createDataFrame(table)
    frame = frame.withColumn("CrossValidator_0123456789ab_rand", frame.price * frame.price)
    zone = spark.conf.getAll.get(setting := "spark.sql.session.timeZone")
    spark.conf.set(setting, "GMT+8")
    try:
        model = Classifier().fit(frame)
        both = frame.select("*", frame.label)  # A repeated column that scoring does not read.
        assert len(column(model.transform(both), "prediction")) == len(table)
    finally:
        spark.conf.unset(setting) if zone is None else spark.conf.set(setting, zone)
    assert not any("rand" in name for name in model.coefficients)


def test_sparse_vectors_keep_their_size_and_leave_no_broadcast(spark, tmp_path):
    def frame(size):
        rows = [(Vectors.sparse(size, {at % 7: 1.0}), float(at % 7)) for at in range(50)]
        return spark.createDataFrame(rows, ["features", "label"]).coalesce(1)

    before = set(Path(spark.sparkContext._temp_dir).iterdir())
    model = Regressor(l2=0.01, workers=2).fit(frame(90_000))
    assert len(set(Path(spark.sparkContext._temp_dir).iterdir()) - before) <= 1
    with pytest.raises(TalwegError, match="size 64, not 90000"):
        model.evaluate(frame(64))


@pytest.mark.every_spark
@pytest.mark.parametrize("place", [{}, {"workers": 2}, {"workers": 2, "exchange": "server"}])
def test_a_query_is_fitted_saved_and_scored(spark, tmp_path, place):
    CHURN.to_parquet(tmp_path / "churn.parquet")
    frame = spark.read.parquet(str(tmp_path / "churn.parquet")).where("price > 0")
    fitted = Pipeline(stages=[Classifier(l2=0.001, **place)]).fit(frame)
    local = fitted.stages[0].toLocal()
    assert_same_optimum(local, talweg.Classifier(l2=0.001).fit(CHURN, "label"))
    if not place:
        fitted.write().overwrite().save(str(tmp_path / "saved"))
        scored = type(fitted).load(str(tmp_path / "saved")).transform(frame)
        assert column(scored, "probability") == pytest.approx(local.predict_proba(CHURN))
