"""The hooks into `fit`."""
