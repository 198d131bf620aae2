"""A missing package gets a command that installs what the project declares."""

import sys
import tomllib

import pytest

from talweg.experiments.tpcds import write_tpcds
from talweg.runtime.extras import REQUIREMENTS, require


def test_the_advice_is_what_the_extras_declare(request):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text("utf-8"))
    extras = project["project"]["optional-dependencies"]
    declared = {each for name in extras.keys() - {"dev", "bench"} for each in extras[name]}
    assert set(REQUIREMENTS.values()) == declared


def test_one_line_names_all_that_is_missing(monkeypatch):
    for module in ("PIL", "torch"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(
        ImportError, match=r'^it needs torch and PIL: pip install "torch.*" "pillow'
    ):
        require("it", "torch", "json", "PIL")


def test_the_tpcds_table_names_its_module_and_its_program(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(ImportError, match=r'pip install "duckdb>=[\d.]+" "tpcgen-cli>=[\d.]+"$'):
        write_tpcds(0.01, tmp_path / "out")
    assert not any(tmp_path.iterdir())
