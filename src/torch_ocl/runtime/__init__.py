"""Drivers, settings, programs and the native core: all that runs a plan."""
