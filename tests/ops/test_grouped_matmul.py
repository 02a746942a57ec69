import itertools
import random

import pytest
import torch
from support import assert_matches_cpu

from torch_ocl.ops.linalg import grouped_matmul
from torch_ocl.plan.layout import bucket


def offsets(*counts):
    return torch.tensor(list(itertools.accumulate(counts)), dtype=torch.int32)


def whole_numbers(*sizes, dtype=torch.float32):
    return torch.randint(-2, 3, sizes).to(dtype)


def test_a_bucket_holds_its_count_and_fits_between_spread_groups():
    for count in range(5000):
        assert count <= bucket(count) == bucket(bucket(count))
        for start in (0, 7, 1001):
            room = grouped_matmul._spread_start(1, start + count) - grouped_matmul._spread_start(0, start)
            assert bucket(count) <= room
    assert len({bucket(count) for count in range(1025, 2049)}) == 8


@pytest.mark.parametrize("counts", [(37, 0, 131, 3, 21), (0, 0, 0, 0, 192), (16, 32, 0, 144, 0), (150, 20, 20, 1, 1)])
def test_experts_and_their_gradients(counts):
    rows, weights = whole_numbers(192, 24).requires_grad_(), whole_numbers(5, 40, 24).mT.requires_grad_()
    assert_matches_cpu(torch._grouped_mm, rows, weights, offsets(*counts), atol=1e-4, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("form", ["rows", "columns", "inner", "batches"])
def test_every_form_and_layout(form, dtype, kernel_kind):
    sizes = {
        "rows": ((104, 16), (3, 16, 21)),
        "columns": ((3, 21, 16), (16, 104)),
        "inner": ((21, 104), (104, 16)),
        "batches": ((3, 8, 16), (3, 16, 21)),
    }[form]

    def operand(sizes, is_transposed):
        *batch, rows, columns = sizes
        whole = whole_numbers(*batch, 112, 112, dtype=dtype)
        return (whole.mT if is_transposed else whole)[..., :rows, :columns]

    for layouts in itertools.product((False, True), repeat=2):
        a, b = map(operand, sizes, layouts)
        assert_matches_cpu(torch._grouped_mm, a, b, None if form == "batches" else offsets(35, 0, 69), atol=0, rtol=0)


def test_a_nan_stays_in_its_group_and_rows_past_the_last_are_not_read():
    rows, grads, offs = whole_numbers(192, 24), whole_numbers(192, 40), offsets(37, 50, 70)
    rows[37] = grads[38] = rows[157:] = grads[157:] = torch.nan
    assert_matches_cpu(torch._grouped_mm, rows.T, grads, offs, atol=0, rtol=0)
    weights = whole_numbers(3, 40, 24).mT
    assert_matches_cpu(lambda *given: torch._grouped_mm(*given)[:157], rows, weights, offs, atol=0, rtol=0)


def test_new_offsets_pose_no_new_products(monkeypatch):
    shapes, mm, generator = set(), torch.mm, random.Random(0)
    monkeypatch.setattr(torch, "mm", lambda a, b, out: shapes.add(a.shape) or mm(a, b, out=out))
    rows, weights = whole_numbers(2000, 24), whole_numbers(4, 40, 24).mT
    for _ in range(30):
        offs = torch.tensor([*(500 * group + generator.randrange(-60, 60) for group in (1, 2, 3)), 2000]).int()
        assert_matches_cpu(torch._grouped_mm, rows, weights, offs, atol=0, rtol=0)
    assert len(shapes) <= 28  # of 120 groups; small windows at the end have their exact sizes


def test_wrong_calls_raise_pytorchs_errors():
    rows, weights, offs = (tensor.to("ocl") for tensor in (torch.ones(8, 4), torch.ones(2, 4, 4), offsets(3, 5)))
    for arguments, message in [
        ((rows, weights), "provide offsets"),
        ((rows, weights, offs.long()), "int32"),
        ((rows, weights, offs[:1]), "batch sizes"),
        ((rows.T, weights, offs), "contraction"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            torch._grouped_mm(*arguments)
