"""The kernel that takes a frame's planes to its place in a batch: colour, rotation, crop, resize and normalisation."""
