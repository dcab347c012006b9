"""What was compiled, what was not, and why: as text, as JSON and as a page."""
