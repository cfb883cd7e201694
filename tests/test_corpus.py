import os
import shutil
from pathlib import Path

import pytest

from reinlm.data.corpus import encode, load_corpus, vocabulary_of
from reinlm.data.sources import locate
from tests.support import text_of


def words_of(text):
    return [text.words[number] for number in text.ids]


@pytest.mark.parametrize(
    ("name", "words", "tokens"),
    [
        ("wikitext-2", 33_278, [2_088_628, 217_646, 245_569]),
        ("ptb", 10_000, [929_589, 73_760, 82_430]),
    ],
)
def test_real_corpora_have_the_published_counts(real_corpora, name, words, tokens):
    texts = load_corpus(str(real_corpora / name), "utf-8")
    assert len(vocabulary_of(texts["train"])) == words
    assert [len(text.ids) for text in texts.values()] == tokens


@pytest.mark.parametrize("pattern", ["wiki.{}.tokens", "ptb.{}.txt", "{}"])
def test_splits_are_found_under_their_usual_names(corpus, tmp_path, pattern):
    for split in ("train", "valid", "test"):
        shutil.copy(corpus / f"{split}.txt", tmp_path / pattern.format(split))
    for split, text in load_corpus(str(tmp_path), "utf-8").items():
        expected = (corpus / f"{split}.txt").read_text().replace("\n", " <eos> ").split()
        assert words_of(text) == expected


def test_one_file_is_split_at_line_ends_and_loses_nothing():
    Path("book.txt").write_text("".join(f"line {n} here\n" for n in range(200)))
    texts = load_corpus("book.txt", "utf-8")
    assert [len(text.ids) for text in texts.values()] == [720, 40, 40]
    assert words_of(texts["valid"])[:4] == ["line", "180", "here", "<eos>"]
    assert "180" not in vocabulary_of(texts["train"]).ids


def test_words_outside_the_training_split_become_unk_and_are_counted():
    vocabulary = vocabulary_of(text_of("a b <unk>\n"))
    split = encode(text_of("a new <unk> new\n"), vocabulary)
    names = list(vocabulary.ids)
    read = [names[number] for number in split.to_model[split.text.ids]]
    assert read == ["a", "<unk>", "<unk>", "<unk>", "<eos>"]
    assert split.unknown_tokens == 2


def test_an_edit_that_keeps_size_and_time_is_not_served_stale():
    path = Path("book.txt")
    path.write_text("aa bb\n" * 100)
    before = path.stat()
    load_corpus("book.txt", "utf-8")
    path.write_text("cc bb\n" * 100)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert words_of(load_corpus("book.txt", "utf-8")["train"])[0] == "cc"


def test_a_truncated_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("REINLM_CACHE", str(tmp_path))
    text_of("a b c\n")
    (ids,) = tmp_path.glob("*/ids.bin")
    ids.write_bytes(ids.read_bytes()[:8])
    assert words_of(text_of("a b c\n")) == ["a", "b", "c", "<eos>"]


def test_a_copy_in_corpora_is_taken_before_the_hub(tmp_path):
    assert locate("wikitext-2") == "wikitext-2"
    Path("corpora/wikitext-2").mkdir(parents=True)
    assert Path(locate("wikitext-2")).samefile(tmp_path / "corpora" / "wikitext-2")


def test_no_paragraph_of_the_demo_is_in_both_train_and_test():
    texts = load_corpus("demo", "utf-8")
    train, test = (
        set(" ".join(words_of(texts[s])).split(" <eos> ")[1:-1]) for s in ("train", "test")
    )
    assert len(texts["train"].ids) > 40_000
    assert not train & test
