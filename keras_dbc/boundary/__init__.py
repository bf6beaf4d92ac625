"""The decision boundary: local sets, their spectrum, DBC, bend and a picture."""
