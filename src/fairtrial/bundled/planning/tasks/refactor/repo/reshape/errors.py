class Refused(Exception):
    """The request makes sense, but cannot be carried out safely."""


class UsageError(Exception):
    """The request makes no sense."""
