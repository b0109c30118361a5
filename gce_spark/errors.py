"""Every refusal is one of these, with a message that names the cause and the fix."""

__all__ = [
    "DataCheckError",
    "GceError",
    "GceWarning",
    "InputError",
    "MissingExtraError",
    "SettingsError",
    "StorageError",
    "TrainingError",
    "WriteError",
]


class GceError(Exception):
    """The base of all errors. `exit_code` is what the command line returns for it."""

    exit_code = 1


class SettingsError(GceError, ValueError):
    """An option is unknown, malformed or at odds with another."""

    exit_code = 2


class InputError(GceError, ValueError):
    """The table cannot be read, or cannot be embedded as it is."""

    exit_code = 2


class StorageError(GceError):
    """A model folder, counts folder or output table cannot be used as asked. It is unchanged."""

    exit_code = 2


class MissingExtraError(GceError, ImportError):
    """An optional dependency is not installed."""

    exit_code = 2


class DataCheckError(GceError):
    """The rows failed a check. Nothing was committed."""

    exit_code = 3


class TrainingError(GceError):
    """Training gave no usable model."""


class WriteError(GceError):
    """The Delta commit failed. The table is as it was."""


class GceWarning(UserWarning):
    """The job goes on, but something in the data deserves a look."""
