"""Pure decisions about load."""
