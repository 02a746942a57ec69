"""Ops that read or write the elements that an index tensor or a mask selects."""
