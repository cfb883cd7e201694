"""The command line, with a fault at an exact moment.

FAULT is `WHAT PLACE CALL [RANK]`: on the CALLth call of PLACE, the process sends itself the
signal WHAT. For `nan` it spoils that step's loss; for `denormals` it counts those left unflushed.
"""

import dataclasses
import itertools
import os
import signal

import torch

from reinlm import atomic
from reinlm.cli import main
from reinlm.inference import evaluate
from reinlm.model import files
from reinlm.objectives.lm import LanguageModelling
from reinlm.training import recording, step

PLACES = {
    "step": (step.Stepper, "__call__"),
    "loss": (LanguageModelling, "forward"),
    "mid-save": (files, "write_tensors"),
    "logs": (recording, "write_epoch_log"),
    "prune": (atomic, "remove_folder"),
    "validation": (evaluate, "token_losses"),
}


def install(fault, patch=setattr):
    what, place, call, *rank = fault.split()
    owner, name = PLACES[place]
    original, calls = getattr(owner, name), itertools.count(1)

    def faulty(*arguments, **options):
        due = next(calls) == int(call) and rank in ([], [os.environ.get("RANK")])
        if due and what == "denormals":
            products = torch.full((100_000,), 1e-30) * 1e-10
            print(int(products.view(torch.int32).count_nonzero()), "denormals")
        elif due and what != "nan":
            os.kill(os.getpid(), getattr(signal, what))
        result = original(*arguments, **options)
        if due and what == "nan":
            return dataclasses.replace(result, loss=result.loss * float("nan"))
        return result

    patch(owner, name, faulty)


if __name__ == "__main__":
    install(os.environ["FAULT"])
    main()
