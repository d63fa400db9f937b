"""The one kind of failure that the command line shows without a traceback."""


class CommandError(Exception):
    """Its message names the cause and is printed as it is."""
