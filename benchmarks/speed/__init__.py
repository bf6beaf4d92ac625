"""What a measurement costs, as ratios measured in one run."""
