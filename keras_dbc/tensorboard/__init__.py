"""The stored format, and the plugin that shows it. Nothing here imports Keras."""
