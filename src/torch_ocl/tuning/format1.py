"""All that is known of the find-db's format 1. It differs from format 2 only in how it describes a device."""

import re
from dataclasses import replace

from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import limits

TABLE = "records"  # of a user's db, where a release that knows only format 1 goes on reading and writing
ISA_FIELD = "ptx"


def migrated(stored: Capabilities, isa: int) -> Capabilities:
    """The device as it is described today, under the same masks."""
    target = targets.for_platform(stored.driver)
    unmasked = target.with_isa(replace(stored, target=target.name, matrix_units="none"), isa)
    return limits.apply(targets.with_multiprocessors(unmasked), [("matrix_units", stored.matrix_units)])


def device_keys(key: str) -> list[str]:
    """Those that may have become `key`. There are several, since a mask on ptx left the matrix units as they were."""
    if " isa=" not in key:
        return [re.sub(r" (?=work_group=\d+ local_memory=\d+\)$)", " matrix_units=none ptx=0 ", key)]
    units = ("none", "mma", "wgmma")
    return [re.sub(r" matrix_units=\w+ isa=", f" matrix_units={name} ptx=", key) for name in units]
