"""From a region and its live values to a launch, and from the results back to the program."""
