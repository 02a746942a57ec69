"""The allow-list of COMPOUND: ops that no family of kernels covers, written in ops that one does."""
