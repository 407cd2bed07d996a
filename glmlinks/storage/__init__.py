"""Saved results: a codec for plain values, and the names that each format uses."""
