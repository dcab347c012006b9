"""The `xla-launch` command."""
