"""The runner must notice what is wrong, and lose no result."""

import functools

import pytest
import torch

from conformance import __main__ as command
from conformance import known_failures, pool, results, stand_in, table, trials


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "run", functools.partial(pool.run, target=stand_in.serve))

    def run(*flags, output=tmp_path / "results"):
        status = command.main(["--jobs", "1", "--dtypes", "bool", "--output", str(output), *map(str, flags)])
        return status, {result.name: result.problems for result in results.read([output])}

    return run


def test_a_crash_or_hang_costs_only_its_own_case(run):
    assert run("--case-limit", 3) == (1, {"first": [], "crashes": ["exit code 7"], "hangs": ["timed out"], "last": []})


def test_resuming_runs_only_what_is_missing_or_was_capped(run, tmp_path):
    run("--match", "first", "--samples", 2)
    assert run("--match", "st$", "--samples", 2, "--resume") == (0, {"first": [], "last": []})
    run("--match", "first", "--resume")
    assert len((tmp_path / "results").read_text().splitlines()) == 3


def test_shards_merge_into_the_docs(run, tmp_path):
    parts = [tmp_path / "1", tmp_path / "2"]
    found = [run("--match", "st$", "--shard", f"{part.name}/2", output=part)[1] for part in parts]
    assert found == [{"first": []}, {"last": []}]
    page = tmp_path / "ops.md"
    elsewhere = "| another device | 2.11 | bool | 4 | 3 | 3 | 3 |"
    page.write_text(f"method\n{table.MARKER}\nstale\n{elsewhere}")
    for _ in range(2):
        assert command.main(["--merge", *map(str, parts), "--docs", str(page)]) == 0
    assert elsewhere in page.read_text() and page.read_text().count("| bool | all | 2 | 2 | 2 |") == 1
    assert page.read_text().startswith("method") and "stale" not in page.read_text()


def test_a_known_failure_that_passes_or_worsens_is_a_surprise():
    def surprise(status):
        return known_failures.surprise(
            results.Result("module_db", "nn.CTCLoss", "float32", None, "", "", status, trials=1)
        )

    assert surprise("right") and surprise("crash") and not surprise("wrong")


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda x: x * 1.001, trials.Wrong),
        (lambda x: x.where(x > 0, torch.nan), trials.Wrong),
        (lambda x: x.half(), trials.Wrong),
        (lambda x: x[None], trials.Wrong),
        (lambda x: None, trials.Wrong),
        (lambda x: x.T.contiguous().T, trials.OtherLayout),
    ],
)
def test_the_comparison_notices(damage, error):
    def outcome(side):
        x = torch.arange(6, dtype=side.dtype(torch.float32)).view(2, 3)
        return {"result": side.move(damage(x) if side.device == "ocl" else x)}

    with pytest.raises(error):
        trials.check(trials.Trial(str, outcome), torch.float32)


def test_sparse_values_get_the_tolerance_of_dense_ones():
    def check(value, column=0):
        def outcome(side):
            dense = torch.zeros(2, 2, dtype=torch.float16)
            dense[0, column if side.device == "ocl" else 0] = value if side.device == "ocl" else 1
            return {"gradients": side.move(dense.to_sparse_csr())}

        return trials.check(trials.Trial(str, outcome), torch.float16)

    assert check(1.002)
    for damage in ((1.1,), (1, 1)):
        with pytest.raises(trials.Wrong):
            check(*damage)
