"""Failures that the command line shows without a traceback, and their exit codes."""


class CommandError(Exception):
    """Its message names the cause and is printed as it is."""

    exit_code = 1


class Unhealthy(CommandError):
    """The command worked, and what it looked at does not. 2 is for bad usage."""

    exit_code = 3


class NotFound(CommandError):
    exit_code = 4
