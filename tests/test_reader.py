import gzip
import random
import unicodedata
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from reinlm.data.cache import words_by_block
from reinlm.data.corpus import load_texts, vocabulary_of
from reinlm.errors import UserError
from tests.support import text_of

TEXT = "the café is open\n\nNA is a word\n"
WORDS = ["the", "café", "is", "open", "<eos>", "<eos>", "NA", "is", "a", "word", "<eos>"]


def words_in(content, name="text.txt", encoding="utf-8"):
    Path(name).write_bytes(content)
    text = load_texts(name, encoding)["all"]
    return [text.words[number] for number in text.ids]


def plain_words(text):
    lines = text.removesuffix("\n").split("\n")
    return [w for line in lines for w in [*unicodedata.normalize("NFC", line).split(), "<eos>"]]


def random_text(chance):
    pieces = ["a", "b", "e\u0301", "語", "<eos>", " ", " ", "\n", "\t", "\xa0", "\x1c", "\u2028"]
    return "x" + "".join(chance.choices(pieces, k=chance.randrange(60)))


SAVED_AS = {
    "plain": TEXT.encode(),
    "byte-order mark and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-32": TEXT.encode("utf-32"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "tabs and no-break spaces": TEXT.replace(" ", "\t\xa0").encode(),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_text_gives_the_same_words_however_it_was_saved(way):
    assert words_in(SAVED_AS[way]) == WORDS


def test_a_named_encoding_is_used():
    assert words_in(TEXT.encode("cp1252"), encoding="cp1252") == WORDS


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"one\ntwo\ncaf\xe9\n", "a.txt", "a.txt, line 3: byte 0xe9 is not UTF-8.*--encoding"),
        (b"word\n" * 300_000 + b"\xff", "a.txt", "line 300001: byte 0xff"),
        (b"", "a.txt", "a.txt is empty"),
        (b" \n\n", "a.txt", "a.txt is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a.txt", "Git LFS pointer"),
        (TEXT.encode("ascii", "ignore").decode().encode("utf-16-le"), "a.txt", "utf-16-le"),
        (gzip.compress(TEXT.encode())[:-9], "a.txt.gz", "cannot read a.txt.gz"),
        (b"text\nhello\n", "a.csv", "only plain text"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:20],
)
def test_a_file_that_would_be_misread_is_refused_with_its_cause(content, name, cause):
    with pytest.raises(UserError, match=cause):
        words_in(content, name)


def test_words_do_not_depend_on_where_blocks_end():
    chance = random.Random(0)
    for _ in range(500):
        text = random_text(chance)
        cuts = sorted(chance.choices(range(len(text) + 1), k=4))
        blocks = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        assert [word for words in words_by_block(blocks) for word in words] == plain_words(text)


def test_the_saved_tokenizer_cuts_text_as_training_does():
    chance = random.Random(1)
    for _ in range(30):
        text = random_text(chance) + "\n"
        tokenizer = Tokenizer.from_str(vocabulary_of(text_of(text)).to_json())
        assert tokenizer.encode(text).tokens == plain_words(text)
        assert tokenizer.encode("unseen").tokens == ["<unk>"]
