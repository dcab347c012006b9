"""The ops from which a graph computes random numbers itself."""
