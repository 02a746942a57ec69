"""Batch, layer, RMS, group and weight normalisation."""
