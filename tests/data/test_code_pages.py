"""Text that is not Unicode is read in the code page that it was saved in."""

import random
from pathlib import Path

import numpy as np
import pytest

import support
from stepwell.charsets import WESTERN, encoding_of
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import table_batches
from stepwell.spec import load_spec
from support import Prepared, houses, save

LINES = Path(support.__file__).with_name("words.tsv").read_text("utf-8").splitlines()
WORDS = {
    language: (page, words.split(",")) for language, page, words in (x.split("\t") for x in LINES)
}
TABLE = houses(60)[["area", "price"]]


def having(words):
    return TABLE.assign(town=np.resize(words, len(TABLE)))


def encoded(rows, inputs):
    return np.concatenate([batch.x for batch in table_batches(rows, inputs, TableEncoder(inputs))])


@pytest.mark.parametrize("count", [1, 4, 16])
def test_western_tables_are_read_right_however_few_their_words(count):
    rng = random.Random(count)
    for page, words in [each for each in WORDS.values() if each[0] == WESTERN] * 40:
        chosen = rng.sample(words, min(count, len(words))) * rng.choice([1, 5, 20])
        text = "".join(f"{row},{word},{row / 7}\r\n" for row, word in enumerate(chosen))
        saved = text.encode(page)
        assert saved.decode(encoding_of(saved)) == text


@pytest.mark.parametrize("language", WORDS)
def test_a_table_is_read_as_in_utf_8(language):
    page, words = WORDS[language]
    table, declared = having(words), {} if page == WESTERN else {"encoding": page}
    clean = Prepared(save(table), "price")
    found = Prepared(save(table, encoding=page), "price", **declared)
    assert found.inputs.columns == clean.inputs.columns
    found.assert_equals(clean)


@pytest.mark.parametrize("trained_in", ["utf-8", None])
@pytest.mark.parametrize("language", ["French", "Hungarian", "Greek", "Japanese", "Korean"])
def test_a_model_knows_the_code_page_of_two_rows(language, trained_in):
    page, words = WORDS[language]
    table = having(words[-12:])
    declared = {} if trained_in or page == WESTERN else {"encoding": page}
    inputs = Prepared(save(table, encoding=trained_in or page), "price", **declared).inputs
    for start in range(0, 12, 2):
        rows = table[start : start + 2]
        found = encoded(save(rows, "new.csv", encoding=page), inputs)
        np.testing.assert_array_equal(found, encoded(rows, inputs))


@pytest.mark.parametrize("text", ["°C,µm,m²", "à la carte,è", "1\xa0200,¥,§ 12", "£,€"])
@pytest.mark.parametrize("encoding", [WESTERN, "utf-8"])
def test_signs_and_single_letters_are_of_no_other_language(text, encoding):
    saved = f"{text}\n".encode(encoding)
    assert saved.decode(encoding_of(saved)) == f"{text}\n"


def test_a_sweep_in_json_may_be_in_a_code_page():
    Path("train.py").write_text("")
    Path("sweep.json").write_text(
        '{"program": "train.py", "method": "grid", "metric": {"name": "loss"},'
        ' "parameters": {"size": {"values": ["groß", "klein"]}}}',
        WESTERN,
    )
    assert "groß" in load_spec("sweep.json").tune.model_dump_json()
