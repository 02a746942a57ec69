"""How a sample moves with its distribution's parameter, which `rsample` needs for gamma, beta and Dirichlet."""

from torch_ocl.ops.pointwise.formula import Takes, pointwise

_LIBRARY = "ops/random/gradients.cl"

pointwise("_standard_gamma_grad", "a, x", "gamma_gradient(a, x)", Takes.FLOATS, same_dtype=True, library=_LIBRARY)
pointwise(
    "_dirichlet_grad", "x, a, total", "beta_gradient(x, a, total)", Takes.FLOATS, same_dtype=True, library=_LIBRARY
)
