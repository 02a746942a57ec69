"""Ops that depend on the order of elements: scans, sorts, searches and sampling."""
