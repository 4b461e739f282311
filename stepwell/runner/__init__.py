"""Running trials, each in processes of its own.

launcher      in the step's process: asks a site for trials, and learns how they ended
machine       such a site: this machine, with its `slots`, within a Slurm job's `share`
server        has done the slow imports, and forks a harness for each trial
harness       supervises one attempt, and is the only writer of its record
follower      does as much on the further nodes of a trial, but writes nothing
workspace     the folders and variables that an attempt is given, its `inputs` and its `results`
programs      what it runs: a user's command, through `shell`, or the built-in `trainer`
family        that program and all that it starts, whose `usage` is sampled
metrics       what it reports, by which `pruning` ends a poor trial early
mirror        follows its checkpoint folder, and adds to its `checkpoints` in the store
exits         why it failed
leftovers     what remains of it after kill -9
"""
