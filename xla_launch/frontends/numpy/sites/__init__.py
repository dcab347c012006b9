"""The objects behind the hooks. They load before the script, so they do not import NumPy."""
