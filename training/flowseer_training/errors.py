class UserError(Exception):
    """A problem that the user can mend. The command prints it without a traceback."""
