from pathlib import Path

import pytest

from stepwell import InputError
from stepwell.spec import load_spec, parse_overrides


def aliased(first, copies, levels):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * copies)}]" for n in range(levels)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# " + "x" * 2**20, "may have 1 MiB"),
        (aliased("[]", 9, 12), "may have 1 MiB"),
        (aliased("x" * 2000, 600, 1), "may have 1 MiB"),
        ("a: " + "[" * 5000 + "]" * 5000, "may have 50 levels"),
        ("".join(f"{' ' * n}a:\n" for n in range(60)), "may have 50 levels"),
        (aliased("x", 1, 60), "may have 50 levels"),
        ("a: &a [*a, *a]", "refers to itself"),
        ("a: &a [" + "1," * 100 + "]\nb: [" + "*a," * 300 + "]", "25,000 keys and values"),
        ("tune: {space: {" + "a." * 60 + "a: [1]}}", "is too long"),
    ],
    ids=lambda value: value[:20],
)
def test_a_spec_past_a_limit_is_refused(text, reason):
    Path("stepwell.yaml").write_text(text)
    with pytest.raises(InputError, match=reason):
        load_spec("stepwell.yaml")


def test_a_setting_has_the_same_limits():
    with pytest.raises(InputError, match=r"--set data\.drop is nested too deeply"):
        parse_overrides(["data.drop=" + "[" * 60 + "]" * 60])


def test_aliases_work():
    Path("stepwell.yaml").write_text("data: {source: t.csv, target: y, drop: &a [b], missing: *a}")
    assert load_spec("stepwell.yaml").data.missing == ["b"]


def test_many_mistakes_and_long_values_give_a_short_message():
    keys = {f"key{n}": 1 for n in range(5000)} | {"name": "x" * 500_000}
    with pytest.raises(InputError, match="more mistakes") as caught:
        load_spec(keys)
    assert len(str(caught.value)) < 10_000
