"""Unlocks Hopper's own instructions, which NVIDIA's OpenCL compiler does not offer.

It builds for sm_90, which lacks wgmma and stops at 48 KB of local memory. So a template writes those instructions
as PTX comments, and asks for more memory in another; the edited PTX is then loaded as a binary.
"""

import re

HIDDEN = "//sm_90a "
_GROW = re.compile(r"//sm_90a grow (\w+) to (\d+)")
_LIMIT = re.compile(r"//sm_90a limit registers to (\d+)")


def retarget(binary: bytes) -> bytes:
    ptx = binary.decode()
    for array, size in set(_GROW.findall(ptx)):
        ptx, grown = re.subn(rf"(\.shared .*\.b8 \S*{array}\S*)\[\d+\]", rf"\1[{size}]", ptx)
        if grown != 1:
            raise ValueError(f"the PTX declares the local array {array!r} {grown} times")
    if limit := _LIMIT.search(ptx):
        ptx = re.sub(r"(\.entry [^{]*)\{", rf"\1.maxnreg {limit[1]}\n{{", _LIMIT.sub("", ptx), count=1)
    return re.sub(r"\.target sm_90\b", ".target sm_90a", _GROW.sub("", ptx).replace(HIDDEN, "")).encode()
