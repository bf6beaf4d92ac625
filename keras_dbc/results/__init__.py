"""What the callback and the analysis functions hand back, and how each prints."""
