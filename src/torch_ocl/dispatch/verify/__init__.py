"""Checking each op against the CPU."""
