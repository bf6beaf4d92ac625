"""Nearest rows, given features."""
