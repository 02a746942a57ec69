"""Plans as data, with no device."""

import random

import pytest
import torch

from torch_ocl.plan import Builder, Capabilities, Declined, Invalid, Kernel
from torch_ocl.plan.specs import Scalar, Slots

KERNEL = Kernel("never/built.cl")


def test_workspace_is_the_peak_of_live_temporaries_that_are_not_results():
    chance = random.Random(0)
    for _ in range(200):
        p = Builder()
        temporaries = [p.empty([chance.randint(1, 99)], torch.int16) for _ in range(6)]
        steps = [chance.sample(temporaries, 2) for _ in range(chance.randrange(6))]
        for first, second in steps:
            p.launch(KERNEL, [1], [1], writes=["first", "second"], first=first, second=second)

        def is_live(tensor, at, steps=steps):
            return any(tensor in step for step in steps[: at + 1]) and any(tensor in step for step in steps[at:])

        live = [
            sum(2 * temporary.numel for temporary in temporaries[2:] if is_live(temporary, at))
            for at in range(len(steps))
        ]
        assert p.finish(temporaries[0], [temporaries[1]]).workspace == max(live, default=0)


def test_redirecting_moves_every_view_of_a_temporary():
    p = Builder()
    target = Slots().describe(torch.empty(9)).narrow(0, 1, 8)
    temporary, other = p.empty([8], torch.float32), p.empty([8], torch.float32)
    p.launch(KERNEL, [1], [1], writes=["half", "other"], half=temporary.narrow(0, 4, 4), other=other)
    p.redirect({temporary.memory: target})
    assert p.launches[0].arguments == {"half": target.narrow(0, 4, 4), "other": other}


@pytest.mark.parametrize("work_group", [1, 48, 256, 1024])
def test_launch_each_covers_every_item_and_launches_nothing_for_none(work_group):
    for count in (0, 1, 255, 256, 257, 10**10):
        p = Builder(Capabilities(work_group=work_group))
        p.launch_each(KERNEL, count)
        assert len(p.launches) == bool(count)
        for launch in p.launches:
            assert count <= launch.groups[0] * launch.local[0] < count + launch.local[0] <= count + work_group


@pytest.mark.parametrize(("dtype", "reason"), [(torch.float64, "no fp64"), (torch.complex64, "complex")])
def test_a_launch_declines_a_dtype_that_the_device_lacks(dtype, reason):
    p = Builder(Capabilities(fp64=False))
    with pytest.raises(Declined, match=reason):
        p.launch(KERNEL, [1], [1], x=p.empty([1], dtype))


def test_a_negative_size_is_invalid():
    with pytest.raises(Invalid):
        Builder().empty([2, -1], torch.float32)


def test_tensors_and_scalars_are_numbered_apart():
    slots = Slots()
    first, (number, second), zero_dim = slots.describe([torch.ones(1), [2.5, torch.ones(2)], torch.tensor(3)])
    assert (first.memory.slot, second.memory.slot, number, zero_dim.slot) == (0, 1, 2.5, 0)
    assert (len(slots.tensors), slots.scalars) == (2, [3])


def test_only_a_question_makes_a_guard():
    guards = []
    number, zero_dim = Scalar.of(2.5, 0, guards), Scalar.of(torch.tensor(3), 1, guards)
    assert (number.is_number, zero_dim.is_number, guards) == (True, False, [])
    assert not number.equals(0) and zero_dim.value == 3
    assert guards == [(0, 0, False, False), (1, 3, True, True)]
