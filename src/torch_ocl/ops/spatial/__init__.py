"""Ops that move or resample the pixels of images, and their 1-D and 3-D kin."""
