"""Records eager JAX calls, and launches them as clusters when a value is read."""
