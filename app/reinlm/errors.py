"""The ways a command ends early without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message says what, where, and what to do."""


class Stopped(Exception):
    """A signal stopped the run, and its state is saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number
