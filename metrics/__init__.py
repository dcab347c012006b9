"""Events, in-process counters and their export to Prometheus."""
