"""Run unchanged NumPy scripts faster by compiling their hot code with XLA."""
