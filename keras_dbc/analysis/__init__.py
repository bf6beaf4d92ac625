"""The functions that users call on trained models."""
