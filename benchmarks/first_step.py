"""The first ResNet-50 training step, with empty program caches and then in a second process. Needs torchvision."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import models
import torch

from torch_ocl.runtime import cache


def time_first_step() -> None:
    case = next(case for case in models.cases() if (case.group, case.name) == ("fp32", "ResNet-50 step"))
    workload = case.prepare("ocl", False)
    torch.ocl.synchronize()
    start = time.perf_counter()
    workload.run()
    torch.ocl.synchronize()
    print(f"{time.perf_counter() - start:.1f} s on {torch.ocl.get_device_name()}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "core").symlink_to(cache.root() / "core", target_is_directory=True)
        cold = {"PYTORCH_OCL_CACHE_DIR": name, "CUDA_CACHE_PATH": f"{name}/nvidia", "POCL_CACHE_DIR": f"{name}/pocl"}
        for label in ("empty caches", "second process"):
            print(f"{label}: ", end="", flush=True)
            subprocess.run([sys.executable, __file__, "--step"], env=os.environ | cold, check=True)


if __name__ == "__main__":
    time_first_step() if "--step" in sys.argv else main()
