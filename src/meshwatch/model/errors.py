"""Problems on our side of the wire. The mesh's own are in `wire.errors`."""


class InputError(Exception):
    """Bad usage or a bad file. The command prints the message and exits 2."""


class Missing(Exception):
    """A prerequisite is absent. The message names it and how to supply it."""


class Unusable(Exception):
    """A credential, SDK or adapter was given and cannot be used."""

    def __init__(self, message: str, part: str = "credential") -> None:
        super().__init__(message)
        self.part = part
