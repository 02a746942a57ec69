"""How operands reach a back end: as they lie, as a convolution's windows, or split into 16-bit planes."""
