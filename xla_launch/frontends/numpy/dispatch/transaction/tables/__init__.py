"""Moving the objects in tables (see `state.tables`) into a launch, and back out of it."""
