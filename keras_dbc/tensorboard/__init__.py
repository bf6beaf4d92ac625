"""The stored format, its writer, and the plugin that shows it. Only `writing/` imports Keras."""
