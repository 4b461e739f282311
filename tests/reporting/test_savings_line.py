"""What the report says of early stopping, where that was off."""

import html
import shlex
from pathlib import Path

import stepwell
from support import run_command
from support.advice import found

# A trial is quick until it has shown where it will end, which is 100 above the baseline.
COMMAND = """
for n in $(seq 12); do
    echo "loss=$(( 100 * {x} + 12 / n ))"
    [ {x} != 0 -a $n = 8 ] || continue
    until grep -qrs '"reports": *8' $RUNS; do sleep 0.1; done
    sleep {wait}
done
"""
SEARCH = {"tune.space.x": [1], "train.params": {"x": 0, "wait": 0.5}}


def said(summary):
    return html.unescape(Path(summary["report"]).read_text())


def test_the_report_says_what_early_stopping_would_have_saved_and_how_to_turn_it_on():
    summary = run_command(COMMAND, SEARCH | {"train.env.RUNS": str(Path(".stepwell").absolute())})
    assert [trial["state"] for trial in summary["trials"]] == ["succeeded"]
    line = (
        r"would have stopped 1 trial, and saved about .* kept the winner. To turn it on: (.*?)</p>"
    )
    [_, setting] = shlex.split(found(line, said(summary))[1])
    again = stepwell.rerun(set=[setting, "train.params.wait=600", "tune.parallel=1"], quiet=True)
    assert [trial["state"] for trial in again["trials"]] == ["pruned"]
    assert "Early stopping was off" not in said(again)


def test_a_curve_that_is_printed_all_at_once_could_not_have_been_stopped():
    command = 'sleep 0.5; printf "loss=%s\\n" $(seq 1{x}20 -1 1{x}09) > all; cat all'
    summary = run_command(command, {"tune.space.x": [1], "train.params.x": 0})
    assert "It would have stopped none of these trials." in said(summary)
