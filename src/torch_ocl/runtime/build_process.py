"""A script that builds programs for builders.py. It imports neither torch nor the package, so it starts quickly.

Requests and replies are pickles on its standard streams. The first request names the device.
"""

import os
import pickle
import sys
from contextlib import suppress
from typing import Any


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a driver may print
    import pyopencl as cl

    def reply(value: Any) -> None:
        pickle.dump(value, replies)
        replies.flush()

    driver, name = pickle.load(sys.stdin.buffer)
    platforms = (platform for platform in cl.get_platforms() if platform.name == driver)
    device = next(device for platform in platforms for device in platform.get_devices() if device.name == name)
    context = cl.Context([device])
    reply(None)
    while True:
        code, options = pickle.load(sys.stdin.buffer)
        try:
            program = cl.Program(context, code) if isinstance(code, str) else cl.Program(context, [device], [code])
            reply(bytes(program.build(options, cache_dir=False).binaries[0]))  # type: ignore[arg-type]
        except cl.Error:
            reply(None)


if __name__ == "__main__":
    with suppress(EOFError):
        serve()
