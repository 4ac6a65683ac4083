"""The error that users see for a wrong call or unreadable input."""


class OutriderError(Exception):
    """A cause and its remedy. The command line prints both on one line and exits with 2."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


class MissingExtra(OutriderError):
    """An optional part of Outrider is not installed."""

    def __init__(self, module: str, extra: str) -> None:
        super().__init__(
            f"{module} is not installed",
            f"Install Outrider with its `{extra}` extra: pip install '.[{extra}]' in its checkout.",
        )
