"""Timings and simulation studies. Nothing here is part of the package or its tests."""
