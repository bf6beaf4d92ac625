"""Readers of stored formats 1 to 3, which are called only when something is loaded.

The rules in here are copies of those that the releases had. They never change, and they call none
of today's, so a stored run keeps the verdict that it was given.
"""
