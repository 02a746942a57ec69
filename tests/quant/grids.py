"""Grids of test cases, of which only a few are quick, since each case builds programs."""

import itertools

import pytest


def grid(names, *axes, quick):
    """Every combination, with each kind of kernel as `kernel_kind`. All but the `quick` ones are slow."""
    cases = [
        pytest.param(*case, marks=[] if case in quick else [pytest.mark.slow], id="-".join(map(str, case)))
        for case in itertools.product(("cpu", "gpu"), *axes)
    ]
    return pytest.mark.parametrize(f"kernel_kind, {names}", cases, indirect=["kernel_kind"])
