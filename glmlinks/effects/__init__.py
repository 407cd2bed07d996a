"""Predictions, marginal effects and contrasts, for fits and posteriors alike."""
