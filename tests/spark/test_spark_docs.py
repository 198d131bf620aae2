"""The examples of the pages that use Spark, on the tests' own."""

import pytest
from doc_pages import PAGES

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("page", [page for page in PAGES if page.needs_spark], ids=str)
def test_the_examples_run(page, readers_folder, spark, connect_address):
    # The JVM was started in another folder, and would look for relative paths there.
    hadoop = spark._jvm.org.apache.hadoop.fs
    files = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    earlier = files.getWorkingDirectory()
    files.setWorkingDirectory(hadoop.Path(str(readers_folder)))
    try:
        page.run_examples(connect_address)
    finally:
        files.setWorkingDirectory(earlier)
