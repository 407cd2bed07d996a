"""Models with random effects: intercepts and slopes, nested or crossed."""
