"""Event writing, and the plugin that reads the events. Nothing here imports Keras."""
