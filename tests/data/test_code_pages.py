"""Text that is not Unicode is read in the code page that it was saved in."""

import random
from collections import Counter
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
LATIN = ("cp1250", "cp1254", "cp1257")
TABLE = houses(60)[["area", "price"]]


def having(words):
    return TABLE.assign(town=np.resize(words, len(TABLE)))


def encoded(rows, inputs):
    return np.concatenate([batch.x for batch in table_batches(rows, inputs, TableEncoder(inputs))])


@pytest.mark.parametrize(
    ("count", "western", "latin", "other"),
    [(1, 1, 0.48, 0.67), (2, 1, 0.45, 0.85), (4, 1, 0.72, 0.97), (8, 1, 0.91, 0.99), (16, 1, 1, 1)],
)
def test_the_share_of_tables_that_are_read_right(count, western, latin, other):
    """docs/data.md gives these figures, for tables of numbers with so many different words."""
    rng, right, tried = random.Random(count), Counter(), Counter()
    for page, words in list(WORDS.values()) * 40:
        chosen = rng.sample(words, min(count, len(words)))
        text = "".join(f"{row},{word},{row / 7}\r\n" for row, word in enumerate(chosen * 20))
        saved = text.encode(page)
        group = "western" if page == WESTERN else "latin" if page in LATIN else "other"
        right[group] += saved.decode(encoding_of(saved), "replace") == text
        tried[group] += 1
    shares = [right[group] / tried[group] for group in ("western", "latin", "other")]
    assert (np.round(shares, 2) >= [western, latin, other]).all(), shares


@pytest.mark.parametrize(
    ("language", "page"),
    [
        *((name, WORDS[name][0]) for name in ("Polish", "Turkish", "Chinese", "Thai")),
        *[("German", "mac-roman"), ("German", "cp850"), ("Japanese", "euc-jp")],
    ],
)
def test_a_table_is_read_as_in_utf_8(language, page):
    table = having(WORDS[language][1])
    clean, found = (Prepared(save(table, encoding=each), "price") for each in ("utf-8", page))
    assert found.inputs.columns == clean.inputs.columns
    found.assert_equals(clean)


@pytest.mark.parametrize("trained_in", ["utf-8", None])
@pytest.mark.parametrize("language", ["French", "Hungarian", "Greek", "Japanese", "Korean"])
def test_a_model_knows_the_code_page_of_two_rows(language, trained_in):
    page, words = WORDS[language]
    table = having(words[-12:])
    inputs = Prepared(save(table, encoding=trained_in or page), "price").inputs
    for start in range(0, 12, 2):
        rows = table[start : start + 2]
        found = encoded(save(rows, "new.csv", encoding=page), inputs)
        np.testing.assert_array_equal(found, encoded(rows, inputs))


@pytest.mark.parametrize("text", ["°C,µm,m²", "à la carte,è", "1\xa0200,¥,§ 12", "£,€"])
@pytest.mark.parametrize("encoding", [WESTERN, "utf-8"])
def test_signs_and_single_letters_are_of_no_other_language(text, encoding):
    saved = f"{text}\n".encode(encoding)
    assert saved.decode(encoding_of(saved)) == f"{text}\n"


def test_a_model_that_learnt_misread_words_predicts_as_before():
    table = having(["Москва", "Казань", "Самара"])
    path = save(table, encoding="cp1251")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stepwell.charsets._LEAD", 1)
        inputs = Prepared(path, "price").inputs
    stored = inputs.replace(dialect=inputs.dialect.replace(encoding=None))
    np.testing.assert_array_equal(encoded(path, stored), encoded(path, inputs))


def test_a_spec_is_read_in_its_code_page():
    text = f"# Цена квартиры\ndata: {{source: {save(TABLE)}, target: Площадь}}\n"
    Path("stepwell.yaml").write_text(text, "cp1251")
    assert load_spec("stepwell.yaml").data.target == "Площадь"


def test_a_sweep_in_json_may_be_in_a_code_page():
    Path("train.py").write_text("")
    Path("sweep.json").write_text(
        '{"program": "train.py", "method": "grid", "metric": {"name": "loss"},'
        ' "parameters": {"size": {"values": ["groß", "klein"]}}}',
        WESTERN,
    )
    assert "groß" in load_spec("sweep.json").tune.model_dump_json()
