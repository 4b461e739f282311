"""The local engine: every step in this process. The others run trials with its parts too."""
