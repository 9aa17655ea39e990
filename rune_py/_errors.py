"""The errors that Rune expects, and so can explain."""


class RuneError(Exception):
    """Bad input, or something missing from this machine. `hint` is the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class CheckError(RuneError):
    """A build or a check ran, and failed."""


class GpuError(RuneError, RuntimeError):
    """CUDA or MAX reported an error, or an op raised one."""


class NoGpuError(GpuError):
    """The call was valid, but there is no GPU here to run it."""


class DamagedError(RuneError):
    """A file was cut short or corrupted."""
