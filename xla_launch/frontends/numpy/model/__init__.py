"""The tracer's picture of the running program: values, memory, guards and checks."""
