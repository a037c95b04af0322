"""The errors and warnings that symgeo raises."""


class SymgeoError(ValueError):
    """Bad input. The text names the cause and the remedy."""


class TooLargeError(SymgeoError):
    """A declaration or a result is past a stated limit of size."""


class AccuracyWarning(UserWarning):
    """A result falls short of the accuracy that was asked for. Its error bar says by how much."""
