"""The `reduction` argument of every loss."""

NONE, MEAN, SUM = range(3)
