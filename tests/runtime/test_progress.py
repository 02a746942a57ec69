import io
import multiprocessing
import re
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

from torch_ocl.plan import Kernel
from torch_ocl.runtime import launcher, progress


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """Its lines, by the few VT100 controls that matter here."""
        lines, row, column, saved = [""] * 20, 0, 0, None
        for code in re.findall(r"\x1b\[?.|[^\x1b]", self.getvalue()):
            match code:
                case "\n":
                    row, column = row + 1, 0
                case "\r":
                    column = 0
                case "\x1bD" | "\x1b[B" | "\x1b[A":
                    row += -1 if code == "\x1b[A" else 1
                case "\x1b7":
                    saved = row, column
                case "\x1b8":
                    row, column = saved
                case "\x1b[L":
                    lines.insert(row, "")
                case "\x1b[M":
                    del lines[row]
                case _:
                    lines[row] = lines[row].ljust(column)[:column] + code + lines[row][column + 1 :]
                    column += 1
        return "\n".join(lines).rstrip()


@pytest.fixture
def user(monkeypatch):
    """`build` takes some seconds of a fake clock, and gives the screen as it was at their end."""
    state = SimpleNamespace(now=0.0, terminal=Terminal(), alarms=[])

    def timer(seconds, ring):
        alarm = state.now + seconds, ring
        return SimpleNamespace(start=lambda: state.alarms.append(alarm), cancel=state.alarms.clear)

    def sit_down():
        monkeypatch.setattr(sys, "stderr", state.terminal)  # pytest sets its own after the fixtures have run
        monkeypatch.setattr(sys, "__stderr__", state.terminal)

    def build(seconds):
        with progress.building():
            end = state.now + seconds
            for due, ring in [alarm for alarm in state.alarms if alarm[0] <= end]:
                state.now = due
                ring()
            state.now = end
            return state.terminal.screen()

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(progress, "clock", lambda: state.now)
    monkeypatch.setattr(progress, "threading", SimpleNamespace(**vars(threading) | {"Timer": timer}))
    monkeypatch.setattr(progress, "building", progress.BuildProgress().building)
    state.sit_down, state.build = sit_down, build
    return state


def test_a_long_build_is_shown_and_leaves_a_half_written_line_whole(user):
    user.sit_down()
    user.terminal.write("epoch 1\nloss: ")
    assert re.fullmatch(r"epoch 1\nloss: \ntorch-ocl: building kernels.*0 done in 2 s", user.build(3))
    user.terminal.write("0.5\ndone")
    assert user.terminal.screen() == "epoch 1\nloss: 0.5\ndone"


def test_short_builds_add_up_until_a_pause(user):
    user.sit_down()
    assert [bool(user.build(0.3)) for _ in range(9)] == [False] * 6 + [True] * 3
    assert user.build(0.3).endswith("9 done in 3 s") and user.terminal.screen() == ""
    user.now += 60
    assert user.build(0.3) == ""


def test_a_failed_build_clears_the_line(user):
    user.sit_down()
    user.build(3)
    with pytest.raises(KeyboardInterrupt), progress.building():
        assert user.terminal.screen()
        raise KeyboardInterrupt
    assert user.terminal.screen() == "" and user.build(1)


def test_the_line_never_wraps(user, monkeypatch):
    user.sit_down()
    monkeypatch.setenv("COLUMNS", "20")
    assert len(user.build(3).strip()) == 19


@pytest.mark.parametrize("case", ["pipe", "replaced", "dumb", "worker", "rank"])
def test_nothing_is_written_without_a_user_to_see_it(user, monkeypatch, case):
    user.sit_down()
    monkeypatch.setenv("FORCE_COLOR", "1")
    {
        "pipe": lambda: monkeypatch.setattr(Terminal, "isatty", lambda _: False),
        "replaced": lambda: monkeypatch.setattr(sys, "__stderr__", Terminal()),
        "dumb": lambda: monkeypatch.setenv("TERM", "dumb"),
        "worker": lambda: monkeypatch.setattr(multiprocessing, "parent_process", object),
        "rank": lambda: monkeypatch.setenv("LOCAL_RANK", "1"),
    }[case]()
    user.build(10)
    assert user.terminal.getvalue() == ""


def test_a_real_build_counts(user, tmp_path):
    x, template = torch.zeros(1).to("ocl"), tmp_path / "progress.cl"
    template.write_text('{% call kernel_for_each("i") %} out[i] = 7; {% endcall %}')
    user.sit_down()
    user.build(3)
    launcher.run(lambda p, x: p.launch_each(Kernel(str(template)), 1, out=x), x)
    assert "2 done" in user.build(1) and x.item() == 7
