"""What can go wrong between nodes."""


class OverlayError(Exception):
    """The base of every error that the overlay raises on purpose."""


class Unreachable(OverlayError):
    """No answer came. The work may or may not have been done."""


class Refused(OverlayError):
    """The other side answered no, and the message is its reason."""


class Conflict(OverlayError):
    """A commit changed nothing, because a key did not hold the expected value."""


class SetupError(OverlayError):
    """A key file, data folder or address cannot be used. The message says what to do."""


class Damaged(SetupError):
    """A database in a data folder is not as it was written."""
