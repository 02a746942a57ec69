"""Unlocks Hopper's own instructions, which NVIDIA's OpenCL compiler does not offer.

It builds for sm_90, which lacks wgmma and stops at 48 KB of local memory. So a template writes those instructions
as PTX comments, and asks for more memory in another; the edited PTX is then loaded as a binary.
"""

import re

HIDDEN = "//sm_90a "
_GROW = re.compile(r"//sm_90a grow (\w+) to (\d+)")
_LIMIT = re.compile(r"//sm_90a limit registers to (\d+)")
_APPROXIMATE = "//sm_90a divide approximately"
_WITHIN_TWO_ULP = {"div": "div.full", "rcp": "rcp.approx", "sqrt": "sqrt.approx"}


def retarget(binary: bytes) -> bytes:
    ptx = binary.decode()
    for array, size in set(_GROW.findall(ptx)):
        ptx, grown = re.subn(rf"(\.shared .*\.b8 \S*{array}\S*)\[\d+\]", rf"\1[{size}]", ptx)
        if grown != 1:
            raise ValueError(f"the PTX declares the local array {array!r} {grown} times")
    if limit := _LIMIT.search(ptx):
        ptx = re.sub(r"(\.entry [^{]*)\{", rf"\1.maxnreg {limit[1]}\n{{", _LIMIT.sub("", ptx), count=1)
    if _APPROXIMATE in ptx:
        exact = r"\b(div|rcp|sqrt)\.rn(?=(\.ftz)?\.f32)"
        ptx = re.sub(exact, lambda found: _WITHIN_TWO_ULP[found[1]], ptx.replace(_APPROXIMATE, ""))
    return re.sub(r"\.target sm_90\b", ".target sm_90a", _GROW.sub("", ptx).replace(HIDDEN, "")).encode()
