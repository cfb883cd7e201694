import socket
from pathlib import Path

import pyarrow
import pyarrow.parquet

from tests.support import assert_same_weights, in_process_of_its_own, tiny

CARD = """---
configs:
- config_name: wikitext-2-v1
  data_files:
  - {split: train, path: wikitext-2-v1/train-*}
  - {split: validation, path: wikitext-2-v1/validation-*}
  - {split: test, path: wikitext-2-v1/test-*}
---
"""


def test_the_hubs_rows_train_the_same_model_as_the_text_files(
    reinlm, corpus, monkeypatch, tmp_path
):
    # `datasets` takes a folder of the repository's name in place of the hub.
    copy = Path("Salesforce/wikitext/wikitext-2-v1")
    copy.mkdir(parents=True)
    (copy.parent / "README.md").write_text(CARD)
    Path("files").mkdir()
    for split, hub_split in {"train": "train", "valid": "validation", "test": "test"}.items():
        lines = (corpus / f"{split}.txt").read_text().splitlines()
        rows = [row for line in lines for row in ("", f" {line} \n")]
        table = pyarrow.table({"text": rows})
        pyarrow.parquet.write_table(table, copy / f"{hub_split}-00000-of-00001.parquet")
        Path(f"files/{split}.txt").write_text("".join(f" \n {line} \n" for line in lines))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))

    ended = in_process_of_its_own(*tiny("wikitext-2", "from-hub", epochs=0))
    assert ended.returncode == 0, ended.stderr
    reinlm(*tiny("files", "from-files", epochs=0))
    assert_same_weights("from-hub/pretrain-002", "from-files/pretrain-002")


def test_a_silent_hub_ends_in_a_message_that_says_where_the_files_go(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{never_answers.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        ended = in_process_of_its_own("train", "--data", "wikitext-103")
    assert ended.returncode == 2
    assert "corpora/wikitext-103/" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert not Path("checkpoints").exists()
