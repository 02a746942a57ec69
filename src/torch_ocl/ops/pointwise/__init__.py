"""Pointwise ops. Most are one entry, a `Formula`, in one of these modules."""
