"""Ops on quantised weights that stay packed."""
