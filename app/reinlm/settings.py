"""Every setting of `reinlm train`, declared once: the flags and the TOML keys come from here."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from reinlm.errors import UserError

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "quick": {
        "pretrain_epochs": 1,
        "hidden_size": 160,
        "dropout": 0.0,
        "pretrain_lr": 0.005,
        "pretrain_embedding_lr": 0.04,
        "pretrain_sampled_words": 640,
        "lr": 0.001,
        "sampled_words": 1024,
    },
    "original": {
        "layers": 1,
        "hidden_size": 650,
        "estimator": "original",
        "lr": 0.001,
        "batch_size": 20,
        "bptt": 200,
        "epochs": 40,
        "carry_state": False,
        "patience": 0,
        "sampled_words": 0,
    },
}

# cuDNN refuses longer sequences.
_LONGEST_WINDOW = 65_535


def _setting(default: Any, text: str, **limits: Any) -> Any:
    """Limits: `least`, `most` (inclusive), `above`, `below` (exclusive), or `choices`."""
    return field(default=default, metadata={"help": text, **limits})


@dataclass(frozen=True)
class Settings:
    data: str = _setting(
        "demo",
        "A folder with train, valid and test files, one text file, a name under corpora/, "
        "demo, wikitext-2 or wikitext-103.",
    )
    preset: str = _setting("default", "A named group of settings.", choices=tuple(PRESETS))
    init: str = _setting(
        "", "Skip pretraining and start from this run, checkpoint or PyTorch example .pt file."
    )
    tokenizer: str = _setting("word", "How text is cut into tokens.", choices=("word",))
    encoding: str = _setting("utf-8", "Encoding of files that have no byte-order mark.")
    rare_as_unknown: float = _setting(
        0.5,
        "If the training text has no <unk>, the share of once-seen words read as <unk> each epoch.",
        least=0,
        most=1,
    )

    layers: int = _setting(1, "LSTM layers.", least=1, most=64)
    hidden_size: int = _setting(256, "Units a layer, and the embedding size.", least=1, most=16_384)
    tied: bool = _setting(True, "Share the embeddings with the output layer.")
    dropout: float = _setting(0.4, "Dropout around each layer, in both stages.", least=0, below=1)

    pretrain_epochs: int = _setting(2, "Epochs of stage one, pretraining.", least=0)
    pretrain_lr: float = _setting(0.004, "Peak AdamW rate.", above=0)
    pretrain_embedding_lr: float = _setting(0.02, "Peak RMSprop rate of the embeddings.", above=0)
    pretrain_weight_decay: float = _setting(0.05, "Decoupled weight decay.", least=0)
    pretrain_clip: float = _setting(0.5, "Largest gradient norm; 0 for no clipping.", least=0)
    pretrain_batch_size: int = _setting(32, "Sequences a worker reads at once.", least=1)
    pretrain_bptt: int = _setting(32, "Tokens a window.", least=1, most=_LONGEST_WINDOW)
    pretrain_sampled_words: int = _setting(
        1024, "Words drawn for the sampled softmax; 0 for the full softmax.", least=0
    )

    epochs: int = _setting(1, "Epochs of stage two, REINFORCE + LM fine-tuning.", least=0)
    estimator: str = _setting(
        "baseline", "The form of the REINFORCE term.", choices=("baseline", "original", "pathwise")
    )
    alpha: float = _setting(0.1, "Weight of the REINFORCE term; 0 is plain LM.", least=0, most=1)
    sigma: float = _setting(0.01, "Standard deviation of the noise on the state.", above=0)
    gamma: float = _setting(1.0, "Discount on later costs.", least=0, most=1)
    lr: float = _setting(0.0002, "Adam's rate, halved when validation loss rises.", above=0)
    clip: float = _setting(0.25, "Largest gradient norm; 0 for no clipping.", least=0)
    batch_size: int = _setting(32, "Sequences a worker reads at once.", least=1)
    bptt: int = _setting(64, "Tokens a window.", least=1, most=_LONGEST_WINDOW)
    sampled_words: int = _setting(
        2048, "Words drawn for the sampled softmax; 0 for the full softmax.", least=0
    )
    carry_state: bool = _setting(True, "Carry the LSTM's state from one window to the next.")
    patience: int = _setting(
        4, "Stop after this many epochs without a new best; 0 never stops early.", least=0
    )

    accumulate: int = _setting(
        1, "Batches a step: equals one batch that many times as large.", least=1
    )
    eval_batch_size: int = _setting(
        16, "Streams that evaluation reads side by side; 1 is the exact likelihood.", least=1
    )
    seed: int = _setting(1111, "Seed of every random choice.", least=0, below=2**63)
    device: str = _setting("auto", "Where to compute.", choices=("auto", "cpu", "cuda", "mps"))
    threads: int = _setting(0, "CPU threads; 0 leaves the choice to PyTorch.", least=0, most=1024)
    precision: str = _setting(
        "fp32",
        "Arithmetic of training; evaluation is always fp32.",
        choices=("fp32", "bf16", "fp16"),
    )
    cuda_graphs: bool = _setting(True, "On CUDA, replay the rollout's step loop as a graph.")

    report: int = _setting(50, "Steps between reports.", least=1)
    output: str = _setting("", "Also write the original script's alpha,epoch,val_loss log here.")
    keep: int = _setting(0, "Keep the newest N checkpoints and the best; 0 keeps all.", least=0)
    save_minutes: float = _setting(10.0, "Minutes between saves within an epoch.", above=0)

    def __post_init__(self) -> None:
        for name in SETTINGS:
            object.__setattr__(self, name, checked(name, getattr(self, name)))


SETTINGS = {setting.name: setting for setting in fields(Settings)}

_KINDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(name: str, value: Any, label: str | None = None) -> Any:
    """Return the value in the setting's type, or refuse it."""
    kind: type = type(SETTINGS[name].default)
    limits = SETTINGS[name].metadata
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        wanted = _KINDS[kind]
    elif "choices" in limits and value not in limits["choices"]:
        wanted = "one of " + ", ".join(limits["choices"])
    elif "least" in limits and value < limits["least"]:
        wanted = f"at least {limits['least']}"
    elif "most" in limits and value > limits["most"]:
        wanted = f"at most {limits['most']}"
    elif "above" in limits and value <= limits["above"]:
        wanted = f"above {limits['above']}"
    elif "below" in limits and value >= limits["below"]:
        wanted = f"below {limits['below']}"
    else:
        return value
    raise UserError(f"{label or flag(name)} must be {wanted}, not {value!r}.")
