"""How much test accuracy each stopping rule loses."""
