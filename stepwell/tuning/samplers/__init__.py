"""Samplers: given the trials so far, which point is next?"""
