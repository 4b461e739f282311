"""Trainings on a cluster, and the search in Katib.

A task starts at `executor`, and a training's pod at `trial`.
"""
