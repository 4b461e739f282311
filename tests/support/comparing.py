"""A command whose model gets a given number of 100 test rows wrong."""

from pathlib import Path

from support.commands import run_command

SAVE = "echo $WRONG > $RESULT_DIR/model/wrong"
SCORED = {"evaluate": {"command": "bash test.sh", "metric": "accuracy"}}
_TEST = """
echo >> %s
wrong=$(cat $MODEL_DIR/wrong)
(echo id,target,prediction; for n in $(seq 100); do echo $n,1,$((n > wrong)); done) \\
    > $RESULT_DIR/predictions.csv
echo accuracy=0.$((100 - wrong))
"""


def scored(wrong, name="own", settings=SCORED):
    """Each start of its test script adds a line to the file `started`."""
    Path("project").mkdir(exist_ok=True)
    Path("project/test.sh").write_text(_TEST % Path("started").resolve())
    return run_command(
        f"{SAVE}; echo loss=1", settings | {"name": name, "train.env.WRONG": str(wrong)}
    )
