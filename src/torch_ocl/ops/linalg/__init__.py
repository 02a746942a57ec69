"""Matrix products, triangular solves and pairwise distances."""
