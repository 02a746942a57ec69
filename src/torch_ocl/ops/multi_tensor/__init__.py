"""Ops on lists of tensors, many to a launch."""
