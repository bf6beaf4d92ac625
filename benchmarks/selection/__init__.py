"""How much test accuracy each way to choose among models loses."""
