import pytest

from torch_ocl.cli import main, output


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["nonsense"], "invalid choice: 'nonsense'"),
        (["devices", "--nonsense"], "unrecognized arguments"),
        (["devices", "--check", "nonsense"], "no family 'nonsense'; the choices are copy"),
        (["demo", "--epochs", "many"], "invalid int value"),
        (["demo", "--epochs", "0"], "at least 1"),
        (["demo", "--device", "cuda"], "takes an index"),
        (["demo", "--device", "ocl:31"], "there is no ocl:31"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(arguments, cause, capsys):
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    printed = capsys.readouterr()
    assert status == 2 and not printed.out
    assert printed.err.count("\n") == 1 and cause in printed.err


def test_no_command_lists_them(capsys):
    assert main([]) == 0
    assert {"devices", "demo"} <= set(capsys.readouterr().out.split())


def test_a_table_keeps_text_as_it_is(capsys):
    output.print_table(["name", "ms"], [["[bold]:smile:" + "x" * 200, 1.5], [None, 10.25]])
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "[bold]:smile:" + "x" * 200 + "    1.5" and lines[2].strip() == "10.25"
