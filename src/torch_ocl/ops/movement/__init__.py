"""Ops that fill, copy or move elements without arithmetic."""
