"""The formula engine: from text to expressions, factors and design matrices."""
