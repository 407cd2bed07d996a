"""From a dataset and a family to a fit. It knows no particular model, and reports nothing."""
