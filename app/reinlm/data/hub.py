"""WikiText from the Hugging Face hub, through `datasets`."""

import os
import threading
from collections.abc import Iterator
from typing import Any

from reinlm.errors import UserError

REPOSITORY = "Salesforce/wikitext"
CONFIGS = {"wikitext-2": "wikitext-2-v1", "wikitext-103": "wikitext-103-v1"}
_ANSWER_SECONDS = 5.0


def load_splits(name: str) -> dict[str, Any]:
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    if "HF_HUB_OFFLINE" not in os.environ and not _hub_answers():
        # Offline, `datasets` takes an earlier download or fails at once; else it retries for long.
        os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        import datasets

        loaded = datasets.load_dataset(REPOSITORY, CONFIGS[name])
    except Exception as error:  # The hub's clients share no base class for their failures.
        raise UserError(
            f"{name} is not in corpora/ and could not be loaded from the Hugging Face hub "
            f"({type(error).__name__}). Put its files in corpora/{name}/, as train.txt, valid.txt "
            "and test.txt or as wiki.train.tokens, wiki.valid.tokens and wiki.test.tokens."
        ) from error
    return {"train": loaded["train"], "valid": loaded["validation"], "test": loaded["test"]}


def read_rows(split: Any) -> Iterator[str]:
    for rows in split.iter(batch_size=4096):
        # A blank line is the row "", and it still ends a line.
        yield "".join(row if row.endswith("\n") else row + "\n" for row in rows["text"])


def _hub_answers() -> bool:
    import urllib.request

    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    answered = threading.Event()

    def ask() -> None:
        try:
            url = f"{endpoint}/api/datasets/{REPOSITORY}"
            urllib.request.urlopen(url, timeout=_ANSWER_SECONDS).close()
        except urllib.error.HTTPError:
            pass  # An answer all the same; `datasets` may hold a token that changes it.
        except (OSError, ValueError):
            return
        answered.set()

    # In a thread, because a name lookup ignores the timeout.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_ANSWER_SECONDS)
    return answered.is_set()
