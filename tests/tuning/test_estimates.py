"""Immediate mode for devices that need not be here."""

import pytest
import torch

from torch_ocl import conv
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.tuning import ranker, system_db
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.records import Candidate
from torch_ocl.tuning.task import Task

DIRECT = Candidate("direct", "")


def test_directs_estimate_follows_every_stored_timing():
    ratios = [
        timing.time_ms / (1e3 * SOLVERS[0].estimate(Builder(record.device), parse(record.problem)[0], {}))
        for record in system_db.everything()
        for timing in record.timings
        if timing.candidate == DIRECT and timing.time_ms
    ]
    assert len(ratios) > 300 and min(ratios) > 1 / 2.5 and max(ratios) < 2.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("side", "taps", "stride"), [(7, 7, 1), (8, 7, 1), (5, 5, 1), (14, 7, 7), (32, 16, 16)])
def test_direct_is_not_chosen_where_few_of_its_taps_meet_the_output(side, taps, stride, dtype):
    sizes = (24, 512, side, side), (4096, 512, taps, taps)
    problem = conv.Problem(*sizes, stride=stride, dtype=dtype, direction="backward_data").geometry
    measured = next(device for device in system_db.files().values() if device.is_gpu)
    for device, predict in ((measured, ranker.learned), (Capabilities(), ranker.estimated)):
        times = predict(Task(Builder(device), problem, SOLVERS, None))
        assert times[DIRECT] > 2 * min(times.values())
