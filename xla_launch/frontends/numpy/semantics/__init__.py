"""What Python's operators and NumPy's indexing do, as graph ops."""
