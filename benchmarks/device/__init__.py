"""Whether an accelerator gives the CPU's results, and what a measurement costs on it."""
