"""Kernel skeletons that planners at every level share. Nothing here registers an op."""
