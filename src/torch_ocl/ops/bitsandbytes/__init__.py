"""bitsandbytes' ops. Each is planned as its twin `ocl::bnb_*`, which compat/bitsandbytes.py defines."""
