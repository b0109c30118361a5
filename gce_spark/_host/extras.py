"""Optional dependencies: say how to install one rather than fail on its import."""

from importlib.util import find_spec

from gce_spark.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs {module}, which is not installed. "
            f"In a clone of gce_spark, run: pip install '.[{extra}]'"
        )
