"""The public functions, which the command line calls too. docs/commands.md describes both."""
