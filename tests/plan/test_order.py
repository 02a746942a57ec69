"""What rests on each launch's reads and writes."""

import gc
import itertools
import math
import random
import sys

import pytest
import torch
from support import assert_matches_cpu

from torch_ocl.gemm.loaders.split import split
from torch_ocl.kernels import batch
from torch_ocl.kernels.batch import batched
from torch_ocl.kernels.copy import copy, fill
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.ops.movement.rearrange import cat
from torch_ocl.plan import Builder, Kernel
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import launcher
from torch_ocl.runtime.programs import BuildError


def test_a_copy_in_two_steps_keeps_its_order_in_a_list():
    targets = [torch.zeros(5, dtype=torch.float64) for _ in range(2)]
    assert_matches_cpu(torch._foreach_copy_, targets, [torch.randn(5), torch.randn(5).to(torch.float8_e4m3fn)])


def test_joined_launches_give_what_they_would_one_by_one():
    def run(p, rows, steps):
        with batched(p):
            for code, target, source in steps:
                map_elements(p, code, rows.dtype, {"out": rows.select(0, target)}, {"a": rows.select(0, source)})

    chance, formulas = random.Random(0), {"out = a + 1;": lambda a: a + 1, "out = 2 * a;": lambda a: 2 * a}
    for _ in range(30):
        steps = tuple((chance.choice(list(formulas)), *chance.sample(range(5), 2)) for _ in range(6))
        expected = torch.randn(5, 8)
        rows = expected.to("ocl")
        launcher.run(run, rows, steps)
        for code, target, source in steps:
            expected[target] = formulas[code](expected[source])
        assert rows.cpu().equal(expected), steps


def test_slices_that_interleave_share_a_launch():
    p = Builder()
    out = p.empty((4, 6), torch.float32)
    with batched(p):
        for index, source in enumerate(Slots().describe([torch.ones(4, 2)] * 3)):
            copy(p, out.narrow(1, 2 * index, 2), source)
    assert len(p.launches) == 1


def test_planes_are_shared_until_their_tensor_is_written():
    p, tensor = Builder(), Slots().describe(torch.ones(4, 8))
    first = split(p, tensor, 3)
    assert split(p, tensor, 3) == first
    fill(p, tensor.narrow(0, 1, 1), 2.0)
    assert split(p, tensor, 3) != first


def test_reading_a_temporary_before_it_is_written_is_caught():
    p = Builder()
    with pytest.raises(AssertionError, match="no launch has written"):
        copy(p, p.empty([4], torch.float32), p.empty([4], torch.float32))


@pytest.mark.parametrize("write", ["STORE(x, i, 1.0f);", "STOREN(4, x, i, (float4)(1.0f));"])
def test_a_write_that_is_not_declared_does_not_build(write, tmp_path, capfd):
    template = tmp_path / "writer.cl"
    template.write_text(f'{{% call kernel_for_each("i") %}} {write} {{% endcall %}}')
    x = torch.zeros(4).to("ocl")
    with pytest.raises(BuildError, match="read-only|const"):
        launcher.run(lambda p, x: p.launch_each(Kernel(str(template)), 1, x=x), x)
    launcher.run(lambda p, x: p.launch_each(Kernel(str(template)), 1, writes=["x"], x=x), x)
    assert x[0].item() == 1


def test_stages_follow_every_overlap_of_ranges():
    chance = random.Random(0)
    for _ in range(50):
        p, row = Builder(), Slots().describe(torch.ones(24))
        for _ in range(12):
            length = chance.randint(1, 9)
            copy(p, *(row.narrow(0, chance.randint(0, 24 - length), length) for _ in range(2)))
        uses = [({*job.outputs[0].byte_range}, {*job.inputs[0].byte_range}) for job in p.launches]
        expected = []
        for writes, reads in uses:
            earlier = zip(uses, expected, strict=False)
            after = [stage for (wrote, read), stage in earlier if wrote & (writes | reads) or read & writes]
            expected.append(max(after, default=-1) + 1)
        assert list(batch._stages(p.launches, None)) == expected


@pytest.mark.parametrize("dim", [0, 1])
def test_the_work_of_planning_a_list_follows_its_length(dim):
    def lines_run(count):
        parts, lines = Slots().describe([torch.ones(2, 2)] * count), itertools.count()

        def trace(*_):
            next(lines)
            return trace

        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            cat(Builder(), parts, dim)
        finally:
            sys.settrace(outer)
        return next(lines)

    assert lines_run(512) < 4.4 * lines_run(128)


def test_parts_that_share_a_plan_get_the_launches_that_their_own_would_have():
    chance = random.Random(0)
    for _ in range(40):
        dim, dtypes = chance.randrange(2), chance.sample([torch.float32, torch.float16, torch.uint8, torch.int64], 2)
        tensors = []
        for _ in range(30):
            sizes, start = [4, 4], chance.choice([0, 1, 4])
            sizes[dim] = chance.choice([0, 1, 4])
            flat = torch.ones(20, dtype=chance.choice(dtypes))[start : start + math.prod(sizes)]
            tensors.append(chance.choice([flat.view(sizes), flat.view(sizes[::-1]).T]))
        shared, own, parts = Builder(), Builder(), Slots().describe(tensors)
        out, start = own.empty_like(cat(shared, parts, dim)), 0
        with batched(own):
            for part in parts:
                copy(own, out.narrow(dim, start, part.sizes[dim]), part)
                start += part.sizes[dim]
        assert shared.launches == own.launches


@pytest.mark.parametrize("collects", [True, False])
def test_a_long_list_leaves_the_garbage_collector_as_it_was(collects):
    parts = list(torch.randn(300 + collects, 3))
    gc.enable() if collects else gc.disable()
    try:
        assert_matches_cpu(torch.stack, parts)
        assert gc.isenabled() == collects
    finally:
        gc.enable()
