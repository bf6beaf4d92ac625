"""The stopping signal: stand-ins for unseen rows, and the error on them."""
