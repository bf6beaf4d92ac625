"""Seeded, random Keras programs, and checks that our callbacks change none of them."""
