"""A worker that needs no device, for the runner's own tests. Each case does what its name says."""

import os
import time

from conformance.results import Result

NAMES = ["first", "crashes", "hangs", "last"]


def serve(connection, dtypes):
    connection.send(("device", "version", [("op_db", name, dtype) for dtype in dtypes for name in NAMES]))
    while True:
        task = connection.recv()
        if task[1] == "crashes":
            os._exit(7)
        if task[1] == "hangs":
            time.sleep(600)
        connection.send(Result(*task, "device", "version", trials=1))
