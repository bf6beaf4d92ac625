"""The keys that `DBCCallback` adds to the logs."""

# Each key, and the attribute of `LocalDBC` that it logs.
KEYS = {
    "dbc": "mean",
    "dbc_median": "median",
    "dbc_valid": "valid_fraction",
    "dbc_bend": "bend",
    "dbc_risk": "risk",
}


def mode_of(key: str) -> str:
    return "max" if key == "dbc_valid" else "min"
