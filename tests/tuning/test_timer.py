import pytest

from torch_ocl.tuning import timer


def timed(monkeypatch, run_ms, rival_ms, pause_ms=0):
    """The verdict, and the runs that it took, where each batch costs 0.02 ms to start and the first also pauses."""
    batches = []

    def batch(run, index, runs):
        batches.append(runs)
        return run_ms + (0.02 + pause_ms * (len(batches) == 1)) / runs

    monkeypatch.setattr(timer, "_batch", batch)
    return timer.milliseconds(lambda: None, 0, rival_ms), sum(batches)


@pytest.mark.parametrize("pause_ms", [0, 0.4, 15])
@pytest.mark.parametrize("run_ms", [0.01, 0.1, 1])
def test_a_pause_in_the_first_run_does_not_condemn_the_best(monkeypatch, run_ms, pause_ms):
    verdict, _ = timed(monkeypatch, run_ms, 1.2 * run_ms, pause_ms)
    assert verdict == pytest.approx(run_ms, rel=0.2)


def test_a_clear_loser_is_abandoned(monkeypatch):
    assert [timed(monkeypatch, run_ms, 1)[1] for run_ms in (1, 5, 50)] == [4, 2, 1]
