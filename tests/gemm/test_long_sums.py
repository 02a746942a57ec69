"""Matrix units truncate as they add, so no unit may add too many terms in a row."""

import random

import pytest
import torch
from support import card, matrix_units, relative_error

from torch_ocl.gemm import backends
from torch_ocl.gemm.backends import units
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import launcher

LONGEST = {torch.float16: 2**17, torch.bfloat16: 2**20}
UNITS_ALONG_K = {backends.MMA: 1, backends.WGMMA: 1, backends.GATHERING: 1, backends.LONG_SUMS: 16}


def terms_in_a_row(launch):
    return launch.arguments["steps_per_split"] * dict(launch.kernel.constants)["TILE_K"]


@pytest.mark.parametrize("dtype", LONGEST)
@pytest.mark.parametrize("backend", UNITS_ALONG_K, ids=lambda backend: backend.name)
def test_no_config_adds_too_many_terms(backend, dtype):
    draw = random.Random(0)
    for _ in range(12):
        m, n, k = (8 * int(2 ** draw.uniform(*span)) for span in ((3, 10), (3, 10), (12, 22)))
        p = Builder(card(90))
        operands = Slots().describe([torch.empty(rows, k, dtype=dtype, device="meta") for rows in (m, n)])
        product = Product(*map(Matrix.of, (*operands, p.empty((m, n), dtype))))
        configs = backend.configs(p, product.extent)
        assert configs
        for config in configs:
            p.launches.clear()
            backend.multiply(p, product, config)
            assert terms_in_a_row(p.launches[0]) <= LONGEST[dtype] * UNITS_ALONG_K[backend]


@pytest.mark.parametrize("dtype", LONGEST)
def test_a_sum_at_the_limit_may_stay_whole(dtype):
    def stays_whole(k):
        extent = Extent(1, 4096, 4096, k, dtype)
        return any(not config["split_k"] for config in backends.WGMMA.configs(Builder(card(90)), extent))

    assert stays_whole(LONGEST[dtype]) and not stays_whole(LONGEST[dtype] + 8)


def test_the_parts_add_up(monkeypatch):
    monkeypatch.setattr(units, "_LONGEST_FLOAT16_SUM", 48)
    a, b = torch.randn(40, 136).half(), torch.randn(52, 136).half()

    def planner(p, a, b):
        out = p.empty((40, 52), a.dtype)
        product = Product(*map(Matrix.of, (a, b, out)))
        backends.MMA.multiply(p, product, backends.MMA.configs(p, product.extent)[-1])
        assert p.launches[0].arguments["splits"] == 3
        return out

    with matrix_units("mma"):
        assert relative_error(launcher.run(planner, a.ocl(), b.ocl()), a.double() @ b.double().T) < 5e-4
