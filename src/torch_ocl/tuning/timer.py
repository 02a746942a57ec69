"""Times plans on the device."""

import math
import time
from collections.abc import Callable

import torch

BATCH_MS = 0.4  # runs are timed in batches about this long, which hides the cost of starting one
MOST_RUNS, BATCHES, ENOUGH_MS = 20, 3, 200
SETTLED_MS = 25  # a shorter first run may be mostly a pause, as when a driver first touches a buffer
ABANDON_RATIO = 1.5  # a candidate this much slower than its rival gets no further runs


def milliseconds(run: Callable[[], object], index: int, rival_ms: float = math.inf) -> float:
    """The time of one run, which must have run before."""
    best, runs = _batch(run, index, 1), 0
    for batch in range(BATCHES):
        last_runs, runs = runs, max(1, min(MOST_RUNS, int(BATCH_MS / best)))
        is_settled = 2 * last_runs >= runs or best > SETTLED_MS  # the last batch was about long enough
        if is_settled and (best > ABANDON_RATIO * rival_ms * (2 - min(batch, 1)) or best * (batch + 1) > ENOUGH_MS):
            break
        best = min(best, _batch(run, index, runs))
    return float(f"{best:.4g}")


def _batch(run: Callable[[], object], index: int, runs: int) -> float:
    stream = torch.accelerator.current_stream(index)
    start, end = (torch.Event(stream.device, enable_timing=True) for _ in range(2))
    began = time.perf_counter()
    start.record(stream)
    for _ in range(runs):
        run()
    end.record(stream)
    end.synchronize()
    on_host, on_device = 1e3 * (time.perf_counter() - began), start.elapsed_time(end)
    return (on_device if 0 < on_device < on_host else on_host) / runs  # a driver need not time its markers
