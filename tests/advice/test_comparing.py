"""Where `compare` gives no interval, what it advises leads to one."""

import shlex
import shutil
from pathlib import Path

import stepwell
from support import TINY, houses, run_command, save, write
from support.advice import found, typed
from support.comparing import SCORED, scored


def follow(a, b, because):
    """Type the commands that it advises. Without the spec's file, each run keeps its own spec."""
    Path("project/stepwell.yaml").unlink(missing_ok=True)
    paired, shown = stepwell.compare(a, b)["paired"], typed("compare", a, b)
    assert because in paired["obstacle"]
    assert (paired["difference"], paired["interval"], bool(paired["commands"])) == (
        None,
        None,
        True,
    )
    for command in paired["commands"]:
        assert f"\n  {command}\n" in shown
        typed(*(word.replace("COMMAND", "bash test.sh") for word in shlex.split(command)[1:]))


def interval(a, b):
    return stepwell.compare(a, b)["paired"]["interval"]


def test_commands_are_given_a_test_script():
    first, second = (scored(n, settings={})["run"] for n in (30, 10))
    script = Path("project/test.sh").read_text().replace("accuracy=", "loss=")
    write({"project/test.sh": script.replace("target,prediction", "other,loss")})
    follow(first, second, "had no test script")
    assert interval(first, second)
    assert "name that" in stepwell.compare("own@1", second)["paired"]["advice"]


def test_a_test_script_is_made_to_write_predictions():
    first = scored(
        30, settings={"evaluate": {"command": "echo accuracy=0.7", "metric": "accuracy"}}
    )
    second = scored(10, "other")
    follow(first["run"], second["run"], "wrote no predictions.csv")
    assert interval(first["run"], second["run"])


def test_rows_that_only_one_has_named_are_given_ids():
    """Those with ids are sorted by them, so 10 would be paired with the other's second row."""
    write({"data/rows": "1"})
    settings = SCORED | {"data": {"source": "../data", "format": "raw"}}
    rows = "(echo accuracy; for n in $(seq 100); do echo $((n > 10)); done)"
    first = scored(30, settings=settings)["run"]
    script = f"{rows} > $RESULT_DIR/predictions.csv; echo accuracy=0.9"
    second = scored(
        10, "other", settings | {"evaluate": {"command": script, "metric": "accuracy"}}
    )["run"]
    follow(first, second, "only one predictions.csv has ids")
    assert interval(first, second)


def test_a_run_that_a_gate_has_stopped_is_referred_to_its_status():
    first, _ = scored(30), run_command("echo no such luck; exit 4")
    [command] = stepwell.compare(first["run"])["paired"]["commands"]
    assert "no such luck" in typed(*shlex.split(command)[1:])


def test_a_champion_that_the_last_run_has_made_is_compared_with_another():
    scored(30), scored(10)
    paired = stepwell.compare("own")["paired"]
    assert (paired["obstacle"], paired["rows"]) == ("A and B are the same model", None)
    [command] = paired["commands"]
    other = found(r"own@1", typed(*shlex.split(command)[1:]))[0]
    assert interval("own", other)


def test_commands_with_different_data_are_trained_on_the_same():
    write({"old/rows": "1", "new/rows": "2"})
    first, second = (
        scored(wrong, name, SCORED | {"data": {"source": f"../{name}", "format": "raw"}})["run"]
        for wrong, name in ((30, "old"), (10, "new"))
    )
    follow(first, second, "they had different data")
    assert interval(second, "last")


def test_networks_are_finished_given_their_shards_again_and_the_same_target():
    def run(name, target, **options):
        settings = TINY | {"name": name, "seed": len(name)}
        return stepwell.run(source, target=target, trials=0, set=settings, quiet=True, **options)

    source = save(houses())
    first, second = run("a", "price"), run("bb", "price", until="train")["run"]
    follow("a", second, "did not get as far")
    assert interval("a", second)
    shutil.rmtree(next(Path(".stepwell/datasets", first["data"]["dataset"]).glob("*/test")))
    follow("a", second, "have been removed")
    assert interval("a", second)
    run("ccc", "area")
    follow("a", "ccc", "a@1 predicts 'price'")
    assert interval("ccc", "last")
