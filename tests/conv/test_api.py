"""`torch_ocl.conv` and `torch-ocl conv`, with the real solvers' kernels."""

import json
import logging
import shlex

import numpy as np
import pytest
import torch
from support import relative_error

from torch_ocl import conv, gemm
from torch_ocl.cli import main, miopen_flags
from torch_ocl.cli.conv import adjusted_workspace
from torch_ocl.conv import reference
from torch_ocl.conv.command_line import command_line
from torch_ocl.conv.geometry import ROLES, Geometry
from torch_ocl.runtime import settings
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core
from torch_ocl.tuning import search, user_db

SMALL = "-n 2 -c 4 -H 7 -W 6 -k 6 -y 3 -x 3 -p 1 -q 1"
VARIED = [
    conv.Problem(input, weight, direction=direction, **options)
    for direction in ROLES
    for input, weight, options in [
        ((2, 4, 7, 6), (6, 2, 3, 2), {"stride": (2, 1), "padding": (1, 0), "groups": 2}),
        ((2, 4, 5, 4), (4, 3, 3, 3), {"transposed": True, "dilation": 3, "output_padding": 2, "channels_last": True}),
        ((2, 3, 9), (4, 3, 3), {"stride": 2, "channels_last": True}),
        ((1, 2, 4, 5, 3), (2, 3, 2, 2, 2), {"transposed": True, "stride": 2, "output_padding": (1, 0, 1)}),
    ]
]


@pytest.fixture(autouse=True)
def own_db(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path))
    yield
    core.clear_routes()


@pytest.fixture
def direct_only(monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "direct")


@pytest.mark.parametrize("problem", VARIED)
def test_a_found_solution_runs(direct_only, problem):
    (solution,) = conv.find(problem)
    assert solution.source == "measured" and solution.time_ms > 0
    operands = reference.random_operands(problem)
    solution.compile()
    result = solution.run(*(operand.to("ocl") for operand in operands))
    assert relative_error(result, reference.exact(problem, *operands)) < 1e-6


@pytest.mark.parametrize("problem", VARIED)
def test_keys_and_logged_commands_give_the_problem_back(problem):
    geometry = problem.geometry
    assert Geometry.parse(geometry.key) == geometry
    _, command, *words = shlex.split(command_line(geometry, "high"))
    flags = miopen_flags.parse(command, words)
    assert ([posed.geometry for posed in miopen_flags.problems(flags)], flags.precision) == ([geometry], "high")


def test_an_op_logs_its_command(direct_only, caplog):
    with caplog.at_level(logging.DEBUG, "torch_ocl"):
        torch.conv2d(torch.ones(1, 2, 5, 4, device="ocl"), torch.ones(3, 2, 3, 3, device="ocl"))
    assert "torch-ocl conv -n 1 -c 2 -k 3 -g 1 -H 5 -W 4 -y 3 -x 3" in caplog.text


def test_a_product_is_found_and_stored_too(monkeypatch):
    monkeypatch.setattr(search, "CONFIGS_FOR_EACH_SOLVER", 1)
    monkeypatch.setattr(search, "LEANEST_CONFIGS", 0)
    a, b = torch.randn(4, 40), torch.randn(40, 24)
    with limited(kind="gpu"), settings.scoped(benchmark=True):
        torch.testing.assert_close((a.to("ocl") @ b.to("ocl")).cpu(), a @ b)
    (record,) = user_db.current().everything()
    assert gemm.Problem.parse(record.problem).k == 40
    assert len(record.ranking.timings) > 1 and all(timing.time_ms for timing in record.ranking.timings)


@pytest.mark.parametrize(
    "changes, error, cause",
    [
        ({"weight": (4, 2, 3, 3)}, ValueError, "3 channels; the weight needs 2"),
        ({"weight": (4, 3, 9, 3)}, ValueError, "output's size would be"),
        ({"input": (0, 3, 6, 6)}, ValueError, "at least 1"),
        ({"stride": (1, 1, 1)}, ValueError, "stride has 3 values"),
        ({"stride": 1.5}, TypeError, "stride is 1.5"),
        ({"direction": "back"}, ValueError, "choices are forward"),
        ({"dtype": torch.int8}, ValueError, "choices are torch.float32"),
    ],
)
def test_an_impossible_problem_names_its_cause(changes, error, cause):
    with pytest.raises(error, match=cause):
        conv.Problem(**{"input": (1, 3, 6, 6), "weight": (4, 3, 3, 3)} | changes)


def test_bad_queries_and_operands_name_their_cause():
    problem = conv.Problem([1, 3, np.int64(6), 6], torch.Size([4, 3, 3, 3]))
    for options, cause in [
        ({"count": 0}, "count is 0"),
        ({"workspace": -1}, "workspace is -1"),
        ({"mode": "x"}, "mode"),
    ]:
        with pytest.raises(ValueError, match=cause):
            conv.find(problem, **options)
    with pytest.raises(ValueError, match=r"weight is .*cpu"):
        conv.solutions(problem)[0].run(torch.empty(problem.input, device="ocl"), torch.empty(problem.weight))


def test_the_driver_has_miopens_defaults():
    problems = miopen_flags.problems(miopen_flags.parse("convbfp16", []))
    assert problems == [conv.Problem((100, 3, 32, 32), (32, 3, 3, 3), dtype=torch.bfloat16, direction=d) for d in ROLES]


@pytest.mark.parametrize("quoted", [False, True])
def test_a_pasted_line_runs(direct_only, capsys, quoted):
    line = (
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv {SMALL} -m conv -F 5 -t 1 -w 1 -S 85 --json"
    )
    assert main(["convfp16", line] if quoted else line.split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert [direction["direction"] for direction in report["directions"]] == ["forward", "backward_weights"]
    assert all(0 < direction["solvers"][0]["error"] < 1e-6 for direction in report["directions"])
    assert "--wall" in report["notes"][0] and "no solver 85" in report["notes"][1]


def test_the_driver_prints_a_table(direct_only, capsys):
    assert main(["conv", *SMALL.split(), "-F", "1"]) == 0
    headings, row = capsys.readouterr().out.splitlines()[-2:]
    assert "TFLOP/s" in headings and row.startswith("direct")


@pytest.mark.parametrize(
    "line, cause",
    [
        ("conv -m trans -W 4 -H 4 -c 6 -k 4 -x 1 -y 1 -p 2 -q 2", "output's size would be (0, 0)"),
        ("conv -c 4 -g 3", "do not split into 3 groups"),
        ("conv -n many", "invalid int value"),
        ("conv -F 9", "--forw is 9"),
        ("conv -n 1000000 -H 10000 -W 10000", "the operands take"),
        ("conv MIOpenDriver convint8 -n 1", "convint8 has no solvers"),
        ("conv --bogus 1", "unrecognized"),
    ],
)
def test_an_impossible_line_gets_one_line(capsys, line, cause):
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


@pytest.mark.parametrize(
    "value, expected", [("0", 1600), ("1", 0), ("2", 800), ("16", 100), ("17", 17), ("9999", 9999)]
)
def test_workspace_adjustment(monkeypatch, value, expected):
    monkeypatch.setenv("PYTORCH_OCL_DRIVER_WORKSPACE_ADJUST", value)
    assert adjusted_workspace(1600) == expected
