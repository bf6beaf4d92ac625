"""Prepare once, measure often, and return frozen results."""
