"""Builds the programs of real models with other GPUs' compilers. docs/hardware.md says what that shows."""
