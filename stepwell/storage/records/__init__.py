"""What is kept in the store, and under which keys. docs/formats.md is the contract.

A field may be added to a record if it has a default. Anything else needs a new FORMAT, and a
reader for the old one.
"""
