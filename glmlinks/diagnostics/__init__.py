"""How well a fit describes its data, or held-out data."""
