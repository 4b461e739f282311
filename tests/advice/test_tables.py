"""The advice about tables: their files, columns, targets and splits, and rows to predict."""

import gzip
import os
import re

import numpy as np
import pandas as pd
import pytest

import stepwell
from stepwell import InputError
from stepwell.data.datasets import prepare
from stepwell.spec import Data
from stepwell.storage import open_store
from support import Prepared, houses, last_run, save
from support.data_advice import Case, clean_data, follow, limit, predict, unpack, way
from support.workbooks import xlsx

TABLE = houses(60)[["area", "town", "sold", "price"]]
INPUTS = {"area": "numeric", "town": "categorical", "sold": "datetime"}
ROW = np.arange(60)
CLEAN = {"t.csv": TABLE}


def csv(frame=TABLE, **options):
    return frame.to_csv(index=False, **options)


def having(**columns):
    """The table, with these values repeated down these columns."""
    filled = {name: (list(values) * 60)[:60] for name, values in columns.items()}
    return {"t.csv": TABLE.assign(**filled)}


def first_cell(column, value, name="t.csv"):
    return {name: TABLE.assign(**{column: [value, *TABLE[column][1:]]})}


def parts(second, suffix="csv", first=TABLE[:30]):
    return {f"t/a.{suffix}": first, f"t/b.{suffix}": second}


def book(stray="", **sheets):
    rows = {name: [list(each), *each.to_numpy().tolist()] for name, each in sheets.items()}
    return {"book.xlsx": lambda _: xlsx(rows, stray)}


def in_encoding(encoding, word):
    text = csv(TABLE.assign(price=[word, "other"] * 30).drop(columns="town"))
    return Case(
        [{"t.csv": text.encode(encoding)}],
        rf"Read 't.csv' as cp1252.* set data.encoding:.* ({encoding}) for",
        way("data.encoding={1}", labels=sorted([word, "other"])),
        way("data.encoding={1}", predict("t.csv"), rows=60),
    )


HEADLESS = {"t.csv": csv(header=False)}
GZIPPED = gzip.compress(csv().encode())
THOUSANDS = TABLE.assign(area=1 + ROW / 1000, price=TABLE.price.astype(int))
AMBIGUOUS = csv(THOUSANDS, sep=";", decimal=",", float_format="%.3f")
YEARS = TABLE[["area", "price"]].set_axis(["2023", "2024"], axis=1)
ALIKE = "Make the files alike, or name only those that belong together, with a glob"
ONLY_FIRST = way("data.source=t/[a].*", rows=30)

FILES = [
    Case([{"t.csv": os.mkfifo}], "read only once. Save it to a file", way({"t.csv": None}, CLEAN)),
    Case(
        [{"t/README.md": ""}, CLEAN, "data.source=t/*"],
        "No table matches .* Check the path",
        way("data.source=*.csv"),
    ),
    Case([{"t/a.txt": csv()}], "no table in it. Name a table's file", way("data.source=t/a.txt")),
    Case([{"t.csv": ""}], "is empty. A table needs a header and some rows", way(CLEAN)),
    Case([{"t.csv": b"ARROW1"}], "an Arrow file. Stepwell reads tables from CSV", way(CLEAN)),
    Case([{"t.gz": GZIPPED[:-30]}], "damaged. Copy or download it again", way({"t.gz": GZIPPED})),
    Case(
        [{"t.gz": GZIPPED}, limit("archives.MAX_BYTES", 1000)],
        "expands to over .* If you trust it, unpack it yourself",
        way({"t.csv": gzip.decompress(GZIPPED)}, "data.source=t.csv"),
    ),
    Case(
        [book(a=TABLE), limit("archives.MAX_BYTES", 1000)],
        "expands to over .* If you trust it, save the sheet as CSV",
        way(CLEAN, "data.source=t.csv"),
    ),
    Case(
        [{"t.zip": {"a.csv": TABLE[:30], "b.csv": TABLE[30:]}}],
        "not just one table: '(a.csv)', 'b.csv'. Unpack it, and name a file or a glob",
        way(unpack("t.zip"), "data.source=unpacked/{1}", rows=30),
        way(unpack("t.zip"), "data.source=unpacked/*.csv"),
    ),
    Case(
        [{"t.tar": CLEAN}],
        "is a tar archive. Unpack it, and name a file or a glob",
        way(unpack("t.tar"), "data.source=unpacked/t.csv"),
        way(unpack("t.tar"), "data.source=unpacked/*"),
    ),
    Case(
        [parts(TABLE[30:].drop(columns="town"))],
        f"lacks 'town'. {ALIKE}",
        way(parts(TABLE[30:])),
        ONLY_FIRST,
    ),
    Case(
        [parts(csv(TABLE[30:], sep=";", decimal=","))],
        f"decimal commas. {ALIKE}",
        way(parts(TABLE[30:])),
        ONLY_FIRST,
    ),
    Case(
        [{"t/a.csv": TABLE[:30], "t/b.parquet": TABLE[30:]}],
        f"is a Parquet file. {ALIKE}",
        way({"t/b.parquet": None}, parts(TABLE[30:])),
        ONLY_FIRST,
    ),
    Case(
        [parts(TABLE[30:].astype(str), "parquet")],
        f"'area' holds double in .* {ALIKE}",
        way(parts(TABLE[30:], "parquet")),
        ONLY_FIRST,
    ),
    Case(
        [parts(csv(TABLE[30:], header=False))],
        "b.csv has a header. Give each one or, to train, list the columns' names in data.header",
        way(parts(TABLE[30:])),
        way("data.header=[area, town, sold, price]"),
    ),
    Case(
        [{"t.json": TABLE.to_json()}],
        "one JSON object, not a list of rows.* pandas does with orient='records'",
        way({"t.json": TABLE.to_json(orient="records")}),
    ),
    Case(
        [{"t.json": '{"area": 1}\n[2, 3]'}],
        "record 2 is not valid JSON.* Each row should be an object",
        way({"t.json": TABLE.to_json(orient="records", lines=True)}),
    ),
    Case(
        [book(old=TABLE[:40], new=TABLE)],
        "Read sheet 'old', and not '(new)'. data.sheet chooses another",
        way("data.sheet={1}"),
    ),
    Case(
        [book(sales=TABLE), "data.sheet=sale"],
        r"no sheet 'sale'. Did you mean '(\w+)'",
        way("data.sheet={1}"),
    ),
    Case(
        [book(cover=YEARS, sales=TABLE), "data.sheet=cover"],
        r"That is sheet 'cover'. data.sheet may name '(\w+)'",
        way("data.sheet={1}"),
    ),
    Case(
        [book('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>', a=TABLE)],
        "Delete any cell that lies far from the table, or save the sheet as CSV",
        way(book(a=TABLE)),
        way(CLEAN, "data.source=t.csv"),
    ),
]

DIALECTS = [
    Case(
        [{"t.csv": csv(TABLE.assign(town="Kraków Ťuhýk")).encode("cp1250")}],
        "not all in one known encoding. Save it as UTF-8 or, .* data.encoding, such as (cp1250)",
        way(CLEAN),
        way("data.encoding={1}", rows=60),
    ),
    Case(
        [{"t.csv": csv().replace("\n", " ") * 2000}],
        "a row of over 4 MB, which is the limit. Each row needs a line of its own",
        way(CLEAN),
    ),
    in_encoding("cp1250", "Łódź"),
    in_encoding("cp1251", "Київ"),
    in_encoding("cp932", "東京"),
    in_encoding("gbk", "北京"),
    Case(
        [{"t.csv": AMBIGUOUS}],
        "in the form 1,234.* Set data.decimal to the decimal mark",
        way("data.decimal=,", like=[{"t.csv": THOUSANDS}]),
        way("data.decimal=.", like=[{"t.csv": THOUSANDS.assign(area=1000 + ROW)}]),
    ),
    Case(
        [{"t.csv": csv().replace('"New York, NY"', "New York, NY", 1)}],
        "has 5 cells, but the header has 4. Look there for a stray quote or ','",
        way(CLEAN),
    ),
    Case(
        [{"t.csv": csv(sep=":")}],
        "no column 'price'. It has one if you set data.delimiter to ('.+')",
        way("data.delimiter={1}"),
    ),
    Case(
        [{"t.csv": csv(sep="\t")}, "data.delimiter=;"],
        "no column 'price'. It has one if you set data.delimiter to ('.+')",
        way("data.delimiter={1}"),
    ),
    Case(
        [
            {"t.csv": csv(TABLE.assign(town=["A B", *"AB" * 29, "A"]), sep="\t")},
            "data.delimiter=whitespace",
        ],
        "has 5 cells, but the header has 4.* or set data.delimiter",
        way("data.delimiter=tab", inputs=INPUTS),
    ),
    Case(
        [{"t.csv": f"Sales,price\n{csv()}"}, "data.header=1"],
        "has 4 cells, but the header has 2.* or set data.delimiter or data.header",
        way("data.header=2"),
    ),
    Case(
        [{"t.csv": csv().replace("town", "area")}],
        "several columns named 'area'. Give each a name of its own",
        way(CLEAN),
    ),
    Case(
        [{"t.csv": f"Size,Sale,Sale,price\n{csv()}"}],
        "several columns named 'Sale'.* If that row is not the header, set data.header",
        way("data.header=2"),
    ),
    Case(
        [{"t.csv": TABLE.T.to_csv(header=False)}, limit("reading.names.MAX_COLUMNS", 50)],
        "over 50 columns, which is the limit. Each example should be a row",
        way(CLEAN),
    ),
    Case(
        [{"t.csv": YEARS.set_axis(["7.5", "3"], axis=1)}, "data.target=last"],
        "There is no header.* If the first row does hold names, set data.header to (true)",
        way("data.header={1}", "data.target=3", rows=60, inputs={"7.5": "numeric"}),
    ),
    Case(
        [{"t.csv": YEARS}, "data.target=2024"],
        "set data.header to (false), and data.target .* (first), (last) or (-2)",
        *(way("data.header={1}", f"data.target={{{group}}}", rows=61) for group in (2, 3, 4)),
    ),
    Case(
        [{"t.csv": csv().replace("\n", "\nTotal,,,9\n", 1)}],
        "Kept 1 row named Total among the data. Delete any that is a sum",
        way(CLEAN),
    ),
]

COLUMNS = [
    Case(
        [CLEAN, "data.target=null"],
        r"name the column to predict, here or with --target. Its header has .*'(\w+)'\.",
        way("data.target={1}"),
    ),
    Case([CLEAN, "data.target=prise"], r"Did you mean '(\w+)'", way("data.target={1}")),
    Case(
        [CLEAN, "data.target=last"],
        r"no column 'last'. Did you mean '(\w+)'",
        way("data.target={1}"),
    ),
    Case(
        [CLEAN, "data.target=3"],
        r"Did you mean 'sold' or, counting from 0, '(\w+)'",
        way("data.target={1}"),
    ),
    *(
        Case(
            [CLEAN, f"data.target='{typed}'"],
            r"For several, repeat --target, or set data.target to (\[.*\])",
            way("data.target={1}", values=["price", "area"]),
        )
        for typed in ("price,area", "[price, area]")
    ),
    Case(
        [HEADLESS],
        r"no header, so its columns are .*'(\w+)', and the target may be '(first)' or '(last)'",
        *(way(f"data.target={{{group}}}", rows=60) for group in (1, 2, 3)),
    ),
    Case(
        [{"t.csv": "Sales\n" + csv(YEARS.set_axis(["7.5", "3"], axis=1))}],
        "no header.* If it has one, set data.header to (true), or to its row",
        way("data.header={1}", "data.target=3", rows=60),
        way("data.header=2", "data.target=3", rows=60),
    ),
    Case(
        [HEADLESS, "data.header=[area, town, sold, price]", "data.target=y"],
        r"no column 'y'. data.header has .*'(\w+)'\.$",
        way("data.target={1}"),
    ),
    Case(
        [having(code=[f"c{n}" for n in ROW])],
        "left out as ids: '(code)'. To use one, give it a type in data.types",
        way("data.types.{1}=categorical", inputs=INPUTS | {"code": "categorical"}),
    ),
    Case(
        [{"t.csv": TABLE.to_csv()}],
        "left out as ids: '(.*)'. To use one, give it a type in data.types",
        way("data.types.{1}=numeric", inputs=INPUTS | {"Unnamed: 0": "numeric"}),
    ),
    Case(
        [{"t.csv": TABLE[["price"]].assign(note=[f"a b {n % 40}" for n in ROW])}],
        "No column is left.* free text: '(note)'. To use one, give it a type in data.types",
        way("data.types.{1}=categorical", inputs={"note": "categorical"}),
    ),
    Case(
        [{"t.parquet": TABLE.assign(area=[f"{n},5" for n in ROW])}, "data.types.area=numeric"],
        r"none of its cells is a number. Write them as in 1234\.5\.$",
        way({"t.parquet": TABLE.astype({"area": str})}),
    ),
    Case(
        [having(area=[f"{n},5" for n in ROW]), "data.types.area=numeric", "data.decimal=."],
        "none of its cells is a number. Write them as in 1234.5, or correct data.decimal",
        way(CLEAN),
        way("data.decimal=,", inputs=INPUTS),
    ),
    Case(
        [having(sold=["spring", "autumn"]), "data.types.sold=datetime"],
        "its cells are no dates. Write them as in 2024-12-31",
        way(CLEAN),
    ),
    Case(
        [having(sold=["01/02/2024", "03/04/2024"])],
        "day or the month first. Set data.dayfirst to (true) or (false)",
        way("data.dayfirst={1}", like=[having(sold=["2024-02-01", "2024-04-03"])]),
        way("data.dayfirst={2}", like=[having(sold=["2024-01-02", "2024-03-04"])]),
    ),
    Case(
        [having(area=[f"{n} m²" for n in TABLE.area])],
        "Took the unit off the numbers in '(area)'.* give it the type (categorical) in data.types",
        way("data.types.{1}={2}", inputs=INPUTS | {"area": "categorical"}),
    ),
    Case(
        [having(area=[f"{n} {'m²' if n < 100 else 'sq ft'}" for n in TABLE.area])],
        r"units: 'm²', 'sq ft'. Convert them to one or, to train, set (\S+) to (categorical)",
        way(CLEAN),
        way("{1}={2}", inputs=INPUTS | {"area": "categorical"}),
    ),
    Case(
        [having(area=[-200] * 9 + [*TABLE.area[9:]])],
        "(-200) recurs far from the other values of 'area'.* list it in data.not_missing",
        way("data.not_missing=[{1}]", counts={}),
    ),
    Case(
        [having(town=["Bath", "BATH", "Ely"])],
        "taken as one, in '(town)'. If case tells them apart, list the column in data.match_case",
        way("data.match_case=[{1}]", counts={}),
    ),
]

LARGER = houses(300).drop(columns=["house_id", "age"])
LAND = (LARGER.price * np.random.default_rng(0).uniform(0.1, 0.9, 300)).round()
TARGETS = [
    Case(
        [first_cell("price", "tbd")],
        r"1 cell with no finite number, the first in row 1 .* or list them in data.missing\.$",
        way(CLEAN),
        way("data.missing=[tbd]", rows=59, values=["price"]),
    ),
    Case(
        [first_cell("price", np.inf, "t.parquet")],
        "1 cell with no finite number.* list them in data.missing",
        way("data.missing=[tbd, inf]", rows=59),
    ),
    Case(
        [having(price=[*range(25), "none"])],
        "no finite number.* If they are classes, set data.task to (classification)",
        way("data.task={1}", rows=60, labels=sorted([*map(str, range(25)), "none"])),
    ),
    Case(
        [having(area=[*range(25), "none"]), "data.target=[price, area]"],
        r"'area' has 2 cells with no finite number.* list them in data.missing\.$",
        way("data.missing=[none]", rows=58),
    ),
    Case(
        [having(price=[1e308, -1e308, *range(10)]), "data.task=regression"],
        "too large to square. If they stand for 'unknown', list them in data.missing",
        way("data.missing=[1e308, -1e308]", rows=50),
    ),
    Case(
        [CLEAN, "data.target=[price, town]"],
        "but '(town)' holds text. Train a model of its own for a column of classes",
        way("data.target={1}", labels=sorted(set(TABLE.town))),
    ),
    Case(
        [having(price=range(3))],
        "taken as classes. If they are amounts, set data.task to (regression)",
        way("data.task={1}", values=["price"]),
    ),
    Case(
        [having(price=["EU", "US", "?", "NULL"])],
        r"That includes ('\?', 'NULL'). If it is a class, list it in data.not_missing",
        way("data.not_missing=[{1}]", labels=["?", "EU", "NULL", "US"]),
    ),
    Case(
        [having(price=["CA", "NA", "NY"])],
        "holds '(NA)', which may be a class or a blank.* data.not_missing.* data.missing",
        way("data.not_missing=[{1}]", labels=["CA", "NA", "NY"], rows=60),
        way("data.missing=[{1}]", labels=["CA", "NY"], rows=40),
    ),
    Case(
        [having(price=[-200] * 9 + ["lost"] + [*TABLE.price[10:]]), "data.missing=[lost]"],
        r"-200 recurs .* set data.missing to (\[.*?\])\..* set data.not_missing to (\[.*\])",
        way("data.missing={1}", rows=50),
        way("data.not_missing={2}", rows=59),
    ),
    Case(
        [having(price=["low", "Low", "high"])],
        "taken as one: .* If case tells them apart, list the column in data.match_case",
        way("data.match_case=[price]", labels=["Low", "high", "low"]),
    ),
    Case(
        [having(price=["low", "lo w", "high"])],
        "'lo w', 'low'. If they mean the same, spell them alike in the data",
        way(having(price=["low", "low", "high"]), labels=["high", "low"]),
    ),
    *(
        Case(
            [having(w=[weight, 1, 2]), "data.weight=w"],
            f"in row 1 below the header, 'w' {fault}. Correct it, or list it in data.missing",
            way(having(w=[1, 1, 2]), rows=60),
            way(f"data.missing=[{weight}]", rows=40),
        )
        for weight, fault in [(-1, "is negative"), ("x", "is no .*"), (1e39, "is above .*")]
    ),
    Case(
        [{"t.csv": LARGER.assign(tax=LARGER.price / 10)}],
        "from '(tax)' alone.* If a column will not be known when you predict, name it in data.drop",
        way("data.drop={1}", inputs=INPUTS),
    ),
    Case(
        [{"t.csv": LARGER.assign(land=LAND, building=LARGER.price - LAND)}],
        "sum of ('land', 'building'), in .* name it in data.drop",
        way("data.drop=[{1}]", inputs=INPUTS),
    ),
]

REPEATED = pd.DataFrame({"id": range(300), "dose": np.arange(300) % 20, "price": LARGER.price})
SEED = r"set data.split.seed to (\d+)"
SPLITS = [
    Case(
        [{"t.csv": REPEATED.assign(dose=REPEATED.dose % 2)}],
        "too few different rows.* Add rows or, since equal rows stay together, name .* data.id",
        way(CLEAN),
        way("data.id=id", rows=300),
    ),
    Case(
        [{"t.csv": REPEATED}],
        "Training has only .* different rows.* name a column of ids in data.id",
        way("data.id=id", rows=300),
    ),
    Case(
        [having(site=[1, 2], row=ROW * 2), "data.id=site"],
        "too few different rows.* Add ids, or name a finer column in data.id",
        way(having(site=ROW), rows=60),
        way("data.id=row", rows=60),
    ),
    Case(
        [having(site=range(3)), "data.split.group=site"],
        f"too few different groups.* Add groups, or {SEED}",
        way(having(site=ROW), rows=60),
        way("data.split.seed={1}", rows=60),
    ),
    Case(
        [having(site=range(2)), "data.split.group=site"],
        r"too few different groups.* Add groups\.$",
        way(having(site=ROW), rows=60),
    ),
    Case(
        [having(site=[None, None, *ROW]), "data.split.group=site"],
        "The 2 rows in which 'site' is blank all go to one split.* fill it in",
        way(having(site=ROW), rows=60),
    ),
    Case(
        [having(year=[1, 2], day=ROW), "data.split.time=year"],
        "2 different times, too few for three splits. Name a finer column in data.split.time",
        way("data.split.time=day", test_rows=ROW[51:]),
    ),
    Case(
        [having(day=ROW, price="ab" * 25 + "c" * 10), "data.split.time=day"],
        "0 to test. Training takes all rows of a class that it would lack. Add earlier rows",
        way(having(price="cb" + "ab" * 24 + "c" * 10, day=ROW), test_rows=ROW[51:]),
    ),
    Case(
        [having(day=[*ROW[:59], "soon"]), "data.split.time=day"],
        "row 60 .* is no number like the others. Correct it, or list it in data.missing",
        way(having(day=ROW), test_rows=ROW[51:]),
        way("data.missing=[soon]", test_rows=ROW[50:59]),
    ),
    Case(
        [first_cell("sold", "2024-02-31"), "data.split.time=sold"],
        "row 1 .* is no date like the others. Correct it, or list it in data.missing",
        way(CLEAN, rows=60),
        way("data.missing=2024-02-31", rows=60),
        way("data.missing=[2024-02-31, 0000-00-00]", rows=60),
    ),
    Case(
        [having(day=["1900-01-01", *ROW]), "data.split.time=day"],
        "row 1 .* is no number like the others.* list it in data.missing",
        way("data.missing=[1900-01-01]", test_rows=ROW[51:]),
    ),
    Case(
        [having(day=["early", "late", "noon"]), "data.split.time=day"],
        "'day' should hold numbers, or dates like 2024-12-31",
        way(having(day=ROW), test_rows=ROW[51:]),
        way(having(day=pd.date_range("2024-01-01", periods=60)), test_rows=ROW[51:]),
    ),
    Case(
        [having(part=["validation", "test"]), "data.split.column=part"],
        "0 fell to training.* Mark rows of each class for each split in 'part'",
        way(having(part=["train", "validation", "test"]), test_rows=ROW[2::3]),
    ),
    Case(
        [having(f=range(5)), "data.split.column=f"],
        f"should say train, validation or test in each row.* data.split.group instead, and {SEED}",
        way(having(f=["train", "validation", "test"]), test_rows=ROW[2::3]),
        way("data.split.column=null", "data.split.group=f", "data.split.seed={1}", rows=60),
    ),
]

NEW = [CLEAN, {"new.csv": TABLE}, predict("new.csv")]
SAME = way({"new.csv": TABLE})
PREDICTIONS = [
    Case(
        [CLEAN, predict(TABLE.to_numpy())],
        "takes rows with named columns: a file, a DataFrame or a list of dicts",
        way(predict("t.csv")),
        way(predict(TABLE)),
        way(predict(TABLE.to_dict("records"))),
    ),
    Case(
        [*NEW, {"new.csv": TABLE.drop(columns=["town", "sold"])}],
        "lacks columns that the model needs: 'town', 'sold'. Add them, even if they are blank",
        SAME,
        way({"new.csv": TABLE.assign(town=None, sold=None)}, rows=60),
        way(predict(TABLE.assign(town=None, sold=None)), rows=60),
    ),
    Case([*NEW, {"new.csv": csv().replace("area", "areas")}], "Is 'areas' one of them", SAME),
    Case([*NEW, {"new.csv": csv(header=False)}], "It needs a header with these names", SAME),
    Case(
        [
            HEADLESS,
            "data.target=last",
            {"new.csv": csv(TABLE.iloc[:, :2], header=False)},
            predict("new.csv"),
        ],
        "takes the 4 that it was trained on, in their order, with or without the target",
        way(predict("t.csv")),
        way({"new.csv": csv(TABLE.iloc[:, :3], header=False)}),
    ),
    Case(
        [CLEAN, predict(TABLE.assign(sold="01/02/2024"))],
        "day or the month first. Write them as in 2024-12-31",
        way(predict(TABLE)),
    ),
    Case(
        [*NEW, {"new.csv": AMBIGUOUS}],
        "to predict, save the file in the way that the training data was saved",
        way({"t.csv": THOUSANDS, "new.csv": THOUSANDS}),
    ),
    # A prediction has no spec, so these name no setting.
    Case([*NEW, {"new.csv": csv() + "1,2,3,4,5\n"}], r"stray quote or ','\.$", SAME),
    Case([*NEW, {"new.csv": csv().replace("price", "area")}], r"a name of its own\.$", SAME),
]

clean = clean_data(CLEAN, "data.target=price")


@pytest.mark.parametrize(
    "case", [*FILES, *DIALECTS, *COLUMNS, *TARGETS, *SPLITS, *PREDICTIONS], ids=str
)
def test_the_advice_works(case, clean):
    follow(case, clean, defaults=["data.target=price"])


@pytest.mark.parametrize(
    ("name", "header"), [("t.parquet", None), ("t.csv", True)], ids=["no row", "declared"]
)
def test_a_header_is_not_questioned_where_that_cannot_help(name, header):
    assert not Prepared(save(YEARS, name), "2024", header=header).message("numeric-header")


def test_a_source_that_changed_is_read_when_run_again():
    data, store = Data(source=str(save(TABLE[:40])), target="price"), open_store("store")

    def save_more(activity, _):
        if activity == "writing shards":
            save(TABLE)

    with pytest.raises(InputError, match=r"changed while it was being read\. Run again"):
        prepare(data, store, save_more)
    assert len(Prepared(data.source, "price").split_of_row) == 60


def test_the_settings_for_imbalanced_classes_are_taken():
    def preprocess(settings=()):
        table = save(TABLE.assign(price=list("aaaaaaaaab") * 6))
        return stepwell.run(table, target="price", set=settings, until="preprocess", quiet=True)

    [advice] = (f["message"] for f in preprocess()["findings"] if f["code"] == "imbalanced-classes")
    again = preprocess(
        [f"{key}={value}" for key, value in re.findall(r"(\w+\.\w+): (\w+)", advice)]
    )
    assert "imbalanced-classes" not in str(again["findings"])
    spec = last_run().spec
    assert (spec.train.balance, spec.tune.metric) == (True, "balanced_accuracy")
    assert "if you have a train.command, weight the classes in it" in advice


def test_the_advice_about_a_bucket_works(bucket, clean):
    open_store(bucket).upload("sales.csv", save(TABLE))
    source = f"data.source={bucket}/"
    for case in (
        Case([CLEAN, f"{source}sale.csv"], "Did you mean '(.*)'", way(source + "{1}")),
        Case([CLEAN, f"{source}x"], "nothing at .* Check the path", way(f"{source}sales.csv")),
        Case(
            [CLEAN, f"{source}sales.csv", "data.target=null"],
            "name the column to predict, here or with --target",
            way("data.target=price"),
        ),
    ):
        follow(case, clean, defaults=["data.target=price"])
