"""Models and links side by side."""
