"""`reinlm eval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reinlm.cli.options import AsJson, Gpu, given, with_settings
from reinlm.cli.printing import print_json, print_table
from reinlm.errors import UserError
from reinlm.settings import Settings, checked

_SPLITS = {"train": "train", "valid": "valid", "validation": "valid", "test": "test", "all": "all"}


@with_settings(["data", "encoding", "device", "threads"], shown_defaults=False)
def evaluate(
    model: Annotated[
        Path, typer.Argument(help="A run (its best checkpoint), a checkpoint, or a .pt file.")
    ],
    split: Annotated[
        str | None,
        typer.Option(
            metavar="train|valid|test|all",
            help="[default: test; all for one file that the model was not trained on]",
        ),
    ] = None,
    batch_size: Annotated[
        int,
        typer.Option(
            "--batch-size",
            "--batch_size",
            metavar="N",
            help="Streams read side by side; 1 is the exact likelihood.",
        ),
    ] = Settings.eval_batch_size,
    gpu: Gpu = False,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Print a model's perplexity. Without --data, on the corpus that it was trained on."""
    chosen = given(flags, gpu)
    chosen["eval_batch_size"] = checked("eval_batch_size", batch_size, label="--batch-size")
    if split is not None and split not in _SPLITS:
        raise UserError(f"--split must be one of train, valid, test, all, not {split!r}.")

    from reinlm.training.evaluate_saved import evaluate_saved

    result = evaluate_saved(model.expanduser(), split and _SPLITS[split], chosen).as_dict()
    if as_json:
        print_json(result)
        return
    print_table(
        {
            "perplexity": f"{result['perplexity']:.2f}",
            "loss": f"{result['loss']:.4f} nats a token",
            "bits per token": f"{result['bits_per_token']:.4f}",
            "tokens": f"{result['tokens']:,}",
            "unknown tokens": f"{result['unknown_tokens']:,}",
        }
    )
