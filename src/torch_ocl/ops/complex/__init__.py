"""Planners for complex calls of ops whose own planners take real numbers. Most hand the parts to those."""
