"""Plain data that planners read and write. Nothing here needs a device."""

from torch_ocl.plan.arguments import Divisor, Failure, Number, Philox
from torch_ocl.plan.builder import Builder, Kernel, Launch, Plan
from torch_ocl.plan.capabilities import Capabilities
from torch_ocl.plan.errors import Declined, Invalid, require
from torch_ocl.plan.settings import Settings
from torch_ocl.plan.specs import Scalar, View
from torch_ocl.plan.table import complex_planner, decomposition, planner, routine, sparse_routine

__all__ = [
    "Builder",
    "Capabilities",
    "Declined",
    "Divisor",
    "Failure",
    "Invalid",
    "Kernel",
    "Launch",
    "Number",
    "Philox",
    "Plan",
    "Scalar",
    "Settings",
    "View",
    "complex_planner",
    "decomposition",
    "planner",
    "require",
    "routine",
    "sparse_routine",
]
