"""Makes a fallback's warning an error in each process that a test starts, without importing torch_ocl there."""

import warnings

warnings.filterwarnings("error", r"\S+ runs on the CPU.* fallback, as ")
