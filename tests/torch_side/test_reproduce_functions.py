"""`talweg reproduce functions`, against the paper's equations under autograd."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import talweg.torch
from talweg.experiments.functions import FUNCTIONS, descend


def f1(x):
    return (x + 0.3) ** 2 if x <= 0 else (x - 0.2) ** 2 + 0.05


def f2(x):
    return -40 * x - 35.15 if x <= -0.9 else x**3 + x * torch.sin(8 * x) + 0.85


def f3(x):
    pieces = {-0.5: x**2, -0.4: 0.75 + x, 0: -7 * x / 8, 0.4: 7 * x / 8, 0.5: 0.75 - x}
    return next((value for end, value in pieces.items() if x <= end), x**2)


EQUATIONS = {"F1": f1, "F2": f2, "F3": f3}


def variable(value):
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("name", EQUATIONS)
def test_values_slopes_and_minima_are_the_equations(name):
    function = FUNCTIONS[name]
    for point in np.arange(-120, 121) / 100:
        x = variable(point)
        value = EQUATIONS[name](x)
        value.backward()
        assert function.value_and_slope(point) == pytest.approx((value.item(), x.grad.item()))
    grid = np.linspace(-2, 2, 40001).tolist()
    assert grid[np.argmin(function.values(grid))] == pytest.approx(function.minimum, abs=1e-4)


@pytest.mark.parametrize("name", EQUATIONS)
@pytest.mark.parametrize(
    ("rule", "kind"), [("adam", torch.optim.Adam), ("adadb", talweg.torch.Adadb)]
)
def test_the_first_steps_are_a_torch_optimizers(name, rule, kind):
    x, path = variable(-1.0), [-1.0]
    optimizer = kind([x], lr=0.5, betas=(0.95, 0.999))
    for _ in range(20):
        optimizer.zero_grad()
        EQUATIONS[name](x).backward()
        optimizer.step()
        path.append(x.item())
    assert descend(FUNCTIONS[name], rule, 0.5, 20) == pytest.approx(path, abs=1e-8)


def without_torch(*arguments, cwd):
    script = "import sys; sys.modules['torch'] = None; from talweg.__main__ import main; main()"
    command = [sys.executable, "-c", script, "reproduce", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_command_writes_the_table_and_six_figures_without_torch(tmp_path):
    done = without_torch("functions", "--out", "new/folder", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = [line.split("|") for line in done.stdout.splitlines() if line.startswith("| F")]
    finals = [float(row[4]) for row in rows]
    assert finals[:8] == [-0.3, -0.3, 0.2, -0.3, -0.643, -0.643, -0.48, -0.643]
    assert ["step" in row[6] for row in rows] == 2 * [True, True, False, True] + 4 * [False]
    assert (tmp_path / "new/folder/functions.md").read_text() in done.stdout
    for number in range(1, 7):
        with Image.open(tmp_path / f"new/folder/figure-{number}.png") as figure:
            assert len(figure.getcolors(2**20)) > 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cifar"], "needs torch: pip install"),
        (["functions", "--learning-rate", "nan"], "--learning-rate must be above 0"),
    ],
)
def test_a_failure_is_one_line(arguments, cause, tmp_path):
    done = without_torch(*arguments, cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert done.returncode and cause in line and not list(tmp_path.iterdir())


def test_the_command_line_loads_no_heavy_library_for_these_commands():
    script = "import sys, talweg.cli.commands; print({'torch', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
