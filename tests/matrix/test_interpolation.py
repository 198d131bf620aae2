"""Interpolated tables, against NumPy's and SciPy's interpolation and a dense design matrix."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from talweg.matrix.interpolation import (
    EXCESS,
    GRADIENT,
    Places,
    corners_of,
    gram_times,
    grid_of,
    interpolate,
    marginal_grams,
    moments,
    padding,
    positions,
)

GRIDS = [[False], [True], [False, False], [False, True], [True, False], [True, True]]


def hats(at, size):
    return np.maximum(1 - np.abs(at[:, None] - np.arange(size)), 0.0)


def drawn(random, have_fractions, rows):
    shape = list(random.integers(2, 7, len(have_fractions)))
    along = [random.uniform(-1, size, rows).clip(0, size - 1) for size in shape]
    along = [x if has else np.rint(x) for x, has in zip(along, have_fractions, strict=True)]
    along = [x.astype(np.float32) for x in along]
    return (
        shape,
        along,
        grid_of(list(map(Places.of, along)), int(shape[-1]), corners_of(have_fractions)),
    )


@pytest.mark.parametrize("count", [1, 2, 3, 16, 17, 300])
def test_positions_are_flat_beyond_the_knots(random, count):
    knots = np.sort(random.normal(size=count))
    values = np.r_[knots, random.normal(0, 2, 1500), np.nan]
    expected = np.interp(values[:-1], knots, np.arange(count))
    np.testing.assert_allclose(positions(values, knots, 7.5, np.float64), [*expected, 7.5])


@pytest.mark.parametrize("have_fractions", GRIDS)
def test_rows_read_a_table_as_scipy_does(random, have_fractions):
    shape, along, grid = drawn(random, have_fractions, 200)
    table, found = random.normal(size=shape), np.ones(200)
    interpolate(grid, np.append(table, np.zeros(padding(grid.width, grid.corners))), found)
    expected = RegularGridInterpolator(list(map(np.arange, shape)), table)(np.column_stack(along))
    np.testing.assert_allclose(found, 1 + expected, atol=1e-6)


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize("have_fractions", GRIDS)
def test_moments_are_those_of_the_design_matrix(random, have_fractions, rows):
    shape, along, grid = drawn(random, have_fractions, rows)
    bases = [hats(x.astype(float), size) for x, size in zip(along, shape, strict=True)]
    design = bases[0] if len(bases) == 1 else np.einsum("ri,rj->rij", *bases).reshape(rows, -1)
    (gradients, curvatures, excesses), size = random.random((3, rows)), design.shape[1]
    sums = moments(grid, size, gradients, curvatures, excesses)
    gram = np.array([gram_times(sums, grid.width, x) for x in np.eye(len(sums))])[:size, :size]
    np.testing.assert_allclose(sums[:size, GRADIENT], gradients @ design, atol=1e-9)
    np.testing.assert_allclose(gram, design.T * curvatures @ design, atol=1e-9)
    np.testing.assert_allclose(sums[:size, EXCESS], excesses @ design**2, atol=1e-9)
    for basis, found in zip(bases, marginal_grams(sums, shape) if shape[1:] else [], strict=False):
        own = basis.T * curvatures @ basis
        np.testing.assert_allclose(found, [np.diag(own), [*np.diag(own, 1), 0]], atol=1e-9)
