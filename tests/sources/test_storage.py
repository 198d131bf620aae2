"""Tables, models and outputs in a bucket or on the web: real servers, on loopback."""

import base64
import socket
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talweg import Regressor, TalwegError, load
from talweg.runtime import transfers, uris
from talweg.runtime.files import replacing
from talweg.runtime.uris import place_of
from talweg.sources.parts import open_dataset

pytestmark = pytest.mark.xdist_group("s3")
LONG = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 2)), columns=["x", "y"])


def read(data, most_bytes=1 << 28):
    dataset = open_dataset(data, [], [])
    columns = {name: [] for name in dataset.names}
    for part in dataset.parts(most_bytes):
        for name, cells in columns.items():
            cells += [cell for chunk in part.column(name).chunks() for cell in chunk.to_pylist()]
    return columns


def failure(action, *arguments):
    """All that a traceback would print."""
    with pytest.raises((TalwegError, FileNotFoundError)) as caught:
        action(*arguments)
    assert "\n" not in str(caught.value)
    return "".join(traceback.format_exception(caught.value))


@pytest.fixture
def folder(tmp_path):
    for at, (zip_code, day) in enumerate([("010", "a b"), ("010", "c"), ("200", "c")]):
        (leaf := tmp_path / "t" / f"zip={zip_code}" / f"day={day}").mkdir(parents=True)
        rows = pd.DataFrame({"n": range(10 * at, 10 * at + 10), "word": f"w{at}"})
        rows.to_parquet(leaf / "0.parquet", row_group_size=4)
        rows.iloc[:, ::-1].to_csv(leaf / "1.csv.gz", index=False)
        (leaf / "_SUCCESS").touch()
    rows[:0].to_parquet(leaf / "2.parquet")
    (tmp_path / "t" / "notes.txt").write_text("Exported on Monday")
    return tmp_path / "t"


@pytest.mark.parametrize(
    "pattern",
    [
        "/",
        "/zip=010",
        "/zip=010/day=a b/0.parquet",
        "/*/day=?/*.csv.gz",
        "/**/*.parquet",
        "/zip=[2]*/**",
    ],
)
def test_a_uri_reads_as_its_path(pattern, folder, uploaded):
    expected = read(f"{folder}{pattern}")
    assert read(uploaded(folder) + pattern) == expected
    assert read(folder.as_uri() + pattern) == expected


def test_a_list_is_read_in_its_order(folder, uploaded):
    first, second = "/zip=200/day=c/0.parquet", "/zip=010/day=c/0.parquet"
    found = read([uploaded(folder) + first, f"{folder}{second}"])
    assert found["n"] == [*range(20, 30), *range(10, 20)]


@pytest.mark.parametrize("most_bytes", [200_000, 2_000_000])
def test_a_table_comes_in_parts_and_in_ranges(most_bytes, bucket, monkeypatch):
    monkeypatch.setattr(transfers, "_RANGE_BYTES", 90_000)
    pq.write_table(pa.table(LONG), "t.parquet", filesystem=bucket, row_group_size=11_000)
    assert read(f"s3a://{bucket.base_path}t.parquet", most_bytes) == LONG.to_dict("list")


def test_every_file_of_a_job_may_be_in_a_bucket(talweg, profits, bucket, s3_endpoint, monkeypatch):
    pq.write_table(pa.table(profits), "t.parquet", filesystem=bucket)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden-too")

    def uri(name):
        return f"s3://id:hid/den@{bucket.base_path}{name}?endpoint_override={s3_endpoint}"

    model = Regressor(l2=0.1).fit(uri("t.parquet"), "profit")
    model.save(uri("model"))
    expected = Regressor(l2=0.1).fit(profits, "profit").predict(profits)
    assert load(uri("model")).predict(uri("t.parquet")) == pytest.approx(expected)
    warm = Regressor(l2=0.1, warm_start=uri("model"), validation=uri("t.parquet"))
    warm.fit(profits, "profit").save(uri("warm"))
    said = talweg("predict", uri("model"), uri("t.parquet"), "--out", uri("out.csv")).stdout
    assert said == f"Wrote 400 rows to s3://{bucket.base_path}out.csv\n"
    assert pd.read_csv(bucket.open_input_file("out.csv")).prediction.values == pytest.approx(
        expected
    )
    model.report(uri("page.html"), uri("t.parquet"))
    for name in ("model", "warm", "page.html"):
        assert b"hid/den" not in (content := bucket.open_input_file(name).read())
        assert b"hidden-too" not in content and b"endpoint" not in content
    line = talweg("predict", uri("model"), uri("*.parquet"), "--out", uri("t.parquet"), fails=True)
    assert "is one of the inputs" in line and "hid/den" not in line


@pytest.mark.parametrize("name", ["cut.csv", "cut.parquet"])
def test_a_broken_transfer_is_an_error(name, bucket):
    with bucket.open_output_stream(name) as stream:
        stream.write(LONG.to_parquet() if "parquet" in name else LONG.to_csv().encode())
    uri = f"s3://{bucket.base_path}{name}"
    assert f"cannot read {uri}" in failure(read, uri)


def test_a_failed_write_leaves_the_earlier_object(bucket):
    def write(content, error=None):
        with replacing(f"s3://{bucket.base_path}unwritable.gz") as file:
            file.write(content)
            if error:
                raise error

    write(b"earlier")
    assert "cannot write s3://" in failure(write, bytes(21 << 20))
    failure(write, b"later", TalwegError("bad row"))
    assert bucket.open_input_file("unwritable.gz").read() == b"earlier"


def test_what_is_absent_or_denied_is_named_without_keys(bucket):
    root = f"s3://{bucket.base_path}"
    assert f"no such file or folder: {root}absent" in failure(read, f"{root}absent")
    assert "there is no bucket absent" in failure(replacing("s3://absent/model").__enter__)
    text = failure(load, root.replace("//", "//user-id:pass%40word@") + "denied")
    assert "ACCESS_DENIED" in text and "user-id" not in text and "pass" not in text
    assert "needs --spark" in failure(read, "hdfs://127.0.0.1/sales")


def test_a_silent_server_meets_a_deadline(bucket, monkeypatch):
    monkeypatch.setattr(uris, "TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr(uris, "_ATTEMPTS", 1)
    assert "cannot read" in failure(read, f"s3://{bucket.base_path}silent.csv")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        assert "timed out" in failure(read, f"http://127.0.0.1:{deaf.getsockname()[1]}/t.csv")


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        password = "Basic " + base64.b64encode(b"user:p@ssword").decode()
        if "private" in self.path and self.headers["Authorization"] != password:
            self.send_error(403, f"Not for {self.path}")
        elif "cut" in self.path:
            is_chunked = "chunked" in self.path
            header = "Transfer-Encoding: chunked" if is_chunked else "Content-Length: 999"
            body = "8\r\nx,y\n1,2\n\r\n" if is_chunked else "x,y\n1,2\n"
            self.wfile.write(f"HTTP/1.1 200 OK\r\n{header}\r\n\r\n{body}".encode())
        else:
            super().do_GET()


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_file_on_the_web(web, tmp_path):
    LONG.to_parquet(tmp_path / "ä b.parquet")
    LONG.to_csv(tmp_path / "private.csv.gz", index=False)
    assert read(f"http://{web}/ä b.parquet?sig=signature#top") == LONG.to_dict("list")
    assert read(f"http://user:p%40ssword@{web}/private.csv.gz") == read(tmp_path / "private.csv.gz")
    text = failure(read, f"http://user:wrong-one@{web}/private.csv.gz?sig=signature")
    assert "403" in text and "signature" not in text and "wrong-one" not in text
    for name in ("cut.csv", "cut-chunked.csv"):
        assert f"cannot read http://{web}/{name}" in failure(read, f"http://{web}/{name}")
    assert "an output is a path" in failure(replacing(f"http://{web}/out.csv").__enter__)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("S3://id:12/b+c@bucket/a@b/day=?/?region=eu", "s3://bucket/a@b/day=?"),
        ("https://me@work:pass@host.test:8443/t.csv?token", "https://host.test:8443/t.csv"),
        ("https://host.test:8443/a@b/t.csv?sig=a@b", "https://host.test:8443/a@b/t.csv"),
        ("file:///data/a%20b.csv", "/data/a b.csv"),
    ],
)
def test_a_uri_is_shown_without_its_keys(given, shown):
    assert str(place_of(given)) == shown
