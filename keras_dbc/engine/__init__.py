"""Batched forward passes and the search for the boundary, in chunks, on the device."""
