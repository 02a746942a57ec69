"""Sparse tensors: COO, and single CSR and CSC matrices. Other layouts are declined."""
