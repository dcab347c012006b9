"""Computing draws in the graph, from the raw words of a generator whose state it carries."""
