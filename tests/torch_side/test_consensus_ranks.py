"""Consensus, DDP and FSDP2 on two real processes, which all the scenarios share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from optimizer_cases import needs_gpu

HERE = Path(__file__).parent
SCRIPT = HERE / "consensus_ranks.py"


def torchrun(*arguments, device="cpu"):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*launcher, "--local-addr=127.0.0.1", "--nproc-per-node=2", *arguments]
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_every_scenario_passes_on_both_ranks(device, tmp_path):
    done = torchrun(SCRIPT, tmp_path, device, device=device)
    assert done.returncode == 0, done.stderr
    names = re.findall(r"@scenario\ndef (\w+)", SCRIPT.read_text())
    assert sorted(done.stdout.split()) == sorted(names * 2)


def test_lightning_and_hugging_face_train_and_resume_as_a_plain_loop_does(tmp_path):
    pytest.importorskip("lightning")
    pytest.importorskip("transformers")
    done = torchrun(HERE / "consensus_trainers.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("both trainers agree") == 2


def test_the_example_learns_the_digits():
    done = torchrun(HERE.parents[1] / "examples" / "consensus.py", "--paper", "--by-class")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.partition("%")[0]) > 93
