"""Dense factorisations and their solvers, real and complex. docs/linalg.md gives the methods."""
