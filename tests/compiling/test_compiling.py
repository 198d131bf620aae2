"""The disk cache never runs stale code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import talweg

STEP = """
import numpy as np
from talweg.compiling.kernels import specialise
from talweg.rules import RULES
from talweg.solvers import worker

for name in ("sgd", "adagrad"):
    held = np.zeros((2, 1))
    apply = specialise(worker.move_weights, **worker.rule_ingredients(RULES[name]))
    apply(held, np.array([4.0]), np.zeros(1), 0, 1, (1.0, 1.0, 1.0))
    print(round(held[0, 0], 6), sum(apply.stats.cache_hits.values()))
"""


def test_rules_stay_apart_and_follow_edits_in_other_files(tmp_path):
    def run(script=STEP):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment
        )
        return output.decode().splitlines()

    source = Path(talweg.__file__).parent
    shutil.copytree(source, tmp_path / "talweg", ignore=shutil.ignore_patterns("__pycache__"))
    assert run() == ["-4.0 0", "-1.0 0"]
    assert run() == ["-4.0 1", "-1.0 1"]
    shutil.copytree(tmp_path / "talweg", tmp_path / "unpacked" / "talweg")  # As on an executor.
    assert run(f"import sys; sys.path.insert(0, 'unpacked'){STEP}") == ["-4.0 1", "-1.0 1"]
    operations = tmp_path / "talweg" / "rules" / "operations.py"
    source_text = operations.read_text()
    operations.write_text(source_text.replace("math.sqrt(x)", "2 * math.sqrt(x)"))
    assert run() == ["-4.0 1", "-0.5 0"]
    # An upgrade while a process is running must not store its old code as the new.
    upgrade = f"open({str(operations)!r}, 'w').write({source_text!r})"
    shutil.rmtree(tmp_path / "cache")
    assert run(STEP.replace("for name", f"{upgrade}\nfor name")) == ["-4.0 0", "-0.5 0"]
    assert run() == ["-4.0 1", "-1.0 0"]
    for file in (tmp_path / "cache").rglob("*.nbc"):
        file.write_bytes(b"damaged")
    assert run() == ["-4.0 0", "-1.0 0"]
    for file in (tmp_path / "cache").rglob("*.nbc"):
        content = bytearray(file.read_bytes())
        code = content.find(b"\x7fELF") + 64  # Files of the edited code are still as left above.
        content[code : code + 256] = bytes(256)
        file.write_bytes(content)
    assert run() == ["-4.0 0", "-1.0 0"]
