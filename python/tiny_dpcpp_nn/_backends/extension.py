"""The compiled extension. The package imports without it, and then has only the reference."""

try:
    # Loaded now so that it sees every fork: a child that used its parent's thread pool would hang.
    from .. import _native as native
except ImportError:
    native = None  # type: ignore[assignment]

__all__ = ["native", "require_native"]


def require_native() -> None:
    """Says why `native` cannot be used, if it cannot."""
    try:
        import tiny_dpcpp_nn._native  # noqa: F401
    except ImportError as error:
        raise RuntimeError(
            f"the native extension does not load ({error}). Install the package again with pip"
        ) from error
