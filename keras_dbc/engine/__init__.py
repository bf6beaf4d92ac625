"""Batched forward passes, in chunks, on the model's device."""
