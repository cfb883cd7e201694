"""`reinlm train`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reinlm.cli.options import AsJson, Gpu, given, with_settings
from reinlm.cli.printing import print_json, print_table
from reinlm.config import read_config
from reinlm.settings import SETTINGS

if TYPE_CHECKING:
    from reinlm.training.train import Summary


@with_settings(SETTINGS)
def train(
    run: Annotated[
        Path | None,
        typer.Option(
            "--run",
            # torchrun takes --run for a short form of its own --run-path, and refuses it.
            "--run-dir",
            help="The run's folder. Under torchrun, write --run-dir. "
            "[default: a new one in checkpoints/]",
        ),
    ] = None,
    resume: Annotated[Path | None, typer.Option(help="Go on with this run or checkpoint.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    gpu: Gpu = False,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Pretrain an LSTM, fine-tune it with REINFORCE + LM, and test the best checkpoint."""
    chosen = {**(read_config(config.expanduser()) if config else {}), **given(flags, gpu)}

    from reinlm.training import train as training
    from reinlm.training.start import Request

    request = Request(chosen, run and run.expanduser(), resume and resume.expanduser())
    if not (summary := training.train(request)):
        return
    if as_json:
        scores = {"valid": summary.valid.as_dict(), "test": summary.test.as_dict()}
        print_json({"run": str(summary.run), "best": str(summary.best), **scores})
    else:
        print_table(_closing_rows(summary))


def _closing_rows(summary: "Summary") -> dict[str, str]:
    from reinlm.inference.evaluate import perplexity

    before, losses = summary.loss_before_finetuning, summary.finetuning_losses
    rows = {"valid perplexity": f"{perplexity(summary.valid.loss):.2f}"}
    if before is not None and losses:
        after = min((loss for loss in losses if math.isfinite(loss)), default=losses[-1])
        compared = {
            "valid perplexity before fine-tuning": f"{perplexity(before):.2f}",
            "valid perplexity after fine-tuning": f"{perplexity(after):.2f}",
        }
        if summary.valid.loss > min(before, after):
            rows["valid perplexity"] += " (a better checkpoint is no longer in the run)"
            rows = {**compared, **rows}
        else:
            rows = compared
            if not after < before:
                rows["valid perplexity after fine-tuning"] += (
                    " (no better: the best model is the one before)"
                )
    test = f"{perplexity(summary.test.loss):.2f}"
    return {**rows, "test perplexity": test, "best model": str(summary.best)}
