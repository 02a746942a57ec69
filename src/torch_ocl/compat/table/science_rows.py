"""The patches of scientific libraries."""

from torch_ocl.compat import audio
from torch_ocl.compat.table.patch import Patch

ROWS = (
    Patch(
        "torchaudio.functional.filtering:_lfilter_core_loop",
        "torchaudio 2.11",
        "except on the CPU and CUDA, `lfilter` calls several ops for each sample",
        audio.filter_in_one_kernel,
    ),
)
