"""How Intel's driver for its GPUs handles memory and failures."""

from torch_ocl.targets.target import Target


class IntelDriver(Target):
    pass
