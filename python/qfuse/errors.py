"""The statuses of the C API, and the one exception that carries them."""

import enum


class Status(enum.IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    CANNOT_READ = 2
    BAD_WEIGHTS = 3
    UNSUPPORTED_CPU = 4
    NO_SUCH_LAYER = 5
    NO_RESOURCES = 6
    NO_DEVICE = 7
    DEVICE_ERROR = 8
    NO_FORWARD_PASS = 9
    CONTEXT_FULL = 10
    CANCELLED = 11
    NOT_FINITE = 12
    CANNOT_WRITE = 13
    BAD_CONTEXT_FILE = 14
    NO_TEXT = 15
    TEMPLATE_ERROR = 16
    BUFFER_TOO_SMALL = 17


class Error(Exception):
    def __init__(self, message: str, status: int = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status
