"""Runs a user's script in this process, as `python SCRIPT ARGS` would."""

import runpy
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from torch_ocl.cli import UsageError


def run_script(script: str, arguments: Sequence[str]) -> int:
    """Returns the exit status. An exception is printed as Python prints it, not raised."""
    if not Path(script).exists():
        raise UsageError(f"there is no script at {script}")
    outer_argv, outer_path, outer_threads = sys.argv, sys.path[:], set(threading.enumerate())
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).resolve().parent))
    try:
        status = _run(script)
        for thread in set(threading.enumerate()) - outer_threads:
            # An executor's idle workers end only when the interpreter does.
            if not thread.daemon and not thread.name.startswith("ThreadPoolExecutor"):
                thread.join()
        return status
    finally:
        sys.argv, sys.path[:] = outer_argv, outer_path


def _run(script: str) -> int:
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
