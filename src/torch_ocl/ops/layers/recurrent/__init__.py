"""Recurrent layers. docs/architecture.md tells how a layer runs."""
