"""Turns measurements into the records of `tensorboard/schema.py`, and those into event files."""
