"""From what users pass to clean arrays: formulas, response coding, rows and input checks."""
