"""Running trials, each in a process of its own.

launcher   in the step's process: asks for trials, and learns how they ended
server     has torch loaded, and forks a harness for each trial
harness    supervises one attempt, and is the only writer of its record
trainer    the harness's child: the built-in loop, which may crash in any way
"""
