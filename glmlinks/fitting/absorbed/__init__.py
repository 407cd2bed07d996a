"""Fits with absorbed fixed effects."""
