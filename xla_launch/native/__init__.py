"""The C extension through which an executable calls NumPy's own loops, and its Python side."""

try:
    import xla_launch.native._calls  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"xla-launch's C extension cannot be loaded ({error}); build it with `pip install .`, "
        "or for a checkout that is used in place with `python hatch_build.py`"
    ) from None
