"""Private. The command line: parse, call the library, print. Nothing here imports torch early."""

import logging
import os
import sys
import threading
from collections.abc import Sequence

import typer
from tqdm import tqdm

from reinlm.cli.evaluate import evaluate
from reinlm.cli.train import train
from reinlm.errors import ReportedElsewhere, Stopped, UserError, explained

_app = typer.Typer(
    help="Train LSTM language models and fine-tune them with REINFORCE plus the LM loss.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_app.command("train")(train)
_app.command("eval")(evaluate)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        _say(prefix + record.getMessage())


def _say(message: str) -> None:
    try:
        tqdm.write(message, file=sys.stderr)
    except OSError:
        # Ctrl-C also ends a `| tee`. The run must still be saved.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _quiet_about_disks(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's writer thread raises a full disk again in the main thread, which reports it."""
    if not isinstance(failure.exc_value, OSError):
        threading.__excepthook__(failure)


def main(arguments: Sequence[str] | None = None) -> None:
    logger = logging.getLogger("reinlm")
    logger.handlers, logger.propagate = [_AboveTheBar()], False
    logger.setLevel(logging.INFO)
    threading.excepthook = _quiet_about_disks
    try:
        _app(arguments, prog_name="reinlm")
    except (UserError, OSError) as error:
        _say(f"error: {explained(error)}")
        sys.exit(2)
    except Stopped as stopped:
        _say(str(stopped))
        sys.exit(stopped.exit_status)
    except ReportedElsewhere as ended:
        sys.exit(ended.exit_status)
