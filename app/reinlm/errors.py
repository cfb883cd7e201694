"""The ways a command ends early without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message says what, where, and what to do."""


class Stopped(Exception):
    """A signal stopped the run, and its state is saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


class ReportedElsewhere(Exception):
    """The job is ending, and the leading worker says why."""

    def __init__(self, exit_status: int) -> None:
        super().__init__()
        self.exit_status = exit_status


def explained(error: UserError | OSError) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)
