"""AMD's own driver: ROCm on Linux, and Adrenalin on Windows."""

from torch_ocl.targets.target import Target


class Amd(Target):
    """Its `isa` is the chip's gfx number read as hexadecimal, such as 0x1100 or 0x90A."""

    name = "amd"
    platform = "AMD Accelerated Parallel Processing"

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """From gfx10 on, it counts pairs of compute units."""
        return 1, 128 if isa >= 0x1000 else 64
