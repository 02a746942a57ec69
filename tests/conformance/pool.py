"""Runs cases in worker processes, and replaces a worker that crashes or hangs."""

import faulthandler
import math
import multiprocessing
import os
import time
from collections import deque
from multiprocessing.connection import wait

from conformance.results import Result


def serve(connection, dtypes):
    faulthandler.enable()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    import torch

    from conformance import cases

    connection.send((torch.ocl.get_device_name(), str(torch.__version__), cases.supported(dtypes)))
    while True:
        connection.send(cases.run(*connection.recv()))


class _Worker:
    def __init__(self, target, dtypes):
        context = multiprocessing.get_context("spawn")  # OpenCL hangs after a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=target, args=(theirs, dtypes), daemon=True)
        self.process.start()
        theirs.close()
        self.task, self.since = None, math.inf

    def fileno(self):
        return self.connection.fileno()

    def give(self, task):
        self.task, self.since = task, time.monotonic()
        self.connection.send(task)

    def stop(self):
        self.process.kill()
        self.process.join()


def run(choose, dtypes, jobs, time_limit=math.inf, case_limit=math.inf, target=serve):
    """Yields a result for each task of `choose(device, torch version, cases)`, until time runs out."""
    deadline = time.monotonic() + time_limit
    workers = [_Worker(target, dtypes) for _ in range(jobs)]
    tasks = machine = None
    try:
        while (tasks is None or tasks or any(worker.task for worker in workers)) and time.monotonic() < deadline:
            ready = wait(workers, timeout=0.2)
            for worker in list(workers):
                seconds = time.monotonic() - worker.since
                if worker not in ready and seconds < case_limit:
                    continue
                try:
                    message = worker.connection.recv() if worker in ready else None
                except (EOFError, ConnectionError):
                    message = None
                if message is None:
                    worker.stop()
                    if worker.task is None:
                        raise RuntimeError(f"a worker exited with {worker.process.exitcode} before its first case")
                    message = Result(*worker.task, *machine)
                    message.fail("crash", f"exit code {worker.process.exitcode}" if worker in ready else "timed out")
                if isinstance(message, Result):
                    message.seconds = round(seconds, 2)
                    yield message
                elif tasks is None:
                    machine, tasks = message[:2], deque(choose(*message))
                if tasks and worker.process.is_alive():
                    worker.give(tasks.popleft())
                    continue
                worker.stop()
                workers.remove(worker)
                if tasks:
                    workers.append(_Worker(target, dtypes))
    finally:
        for worker in workers:
            worker.stop()
