"""Ops that fold dimensions, and softmax, which is built on such a fold."""
