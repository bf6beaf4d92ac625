"""Option checks, warnings, errors and other small tools. Importing this loads no Keras."""
