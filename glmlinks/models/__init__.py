"""The models: each states a family, and shares its fitting and results with all the others."""
