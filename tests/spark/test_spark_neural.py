import pyarrow as pa
import pytest
from triples import error, fitted, planted

from talweg import TalwegError

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("exchange", ["jobs", "server"])
def test_two_workers_train_a_network_on_a_sorted_table(spark, exchange):
    frame = spark.createDataFrame(pa.table(planted(20_000)[0].sort_values("y")))
    model = fitted(frame, workers=2, exchange=exchange, epochs=10)
    assert model.summary_["workers"] == 2 and error(model) < 0.05
    with pytest.raises(TalwegError, match="not on cuda"):
        fitted(frame, device="cuda")
