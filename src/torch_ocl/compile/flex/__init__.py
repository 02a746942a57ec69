"""flex_attention: its functions become a program, which attention's kernels run."""
