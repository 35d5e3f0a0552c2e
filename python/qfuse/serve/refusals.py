"""The server's limits, and its errors in the shape of OpenAI's."""

from typing import Any

MAX_BODY_BYTES = 32 << 20
MAX_MESSAGES = 4096
MAX_IMAGES, MAX_IMAGE_PIXELS = 16, 50_000_000
MAX_SCHEMA_BYTES, MAX_TOOLS_BYTES = 64 << 10, 512 << 10
MAX_CHOICES, MAX_PASSAGES = 32, 2048
MAX_STOPS, MAX_STOP_CHARACTERS = 16, 256
# Longer text is refused before it is tokenized, which would hold up every answer.
MAX_CHARACTERS_PER_TOKEN = 16
# For a client to send a body, or to take more of an answer.
PATIENCE_SECONDS = 60

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """`param` names the field of the request that is at fault."""

    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.param, self.code, self.status = param, code, status

    def describe(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        fields = {"type": _TYPES.get(self.status, kind), "param": self.param, "code": self.code}
        return {"error": {"message": str(self), **fields}}


def refuse_length(size: str, limit: int, param: str) -> Refusal:
    message = f"'{param}' has {size}, and the model's context has room for {limit} tokens"
    return Refusal(message, param, "context_length_exceeded")


def check_characters(count: int, limit: int, param: str) -> None:
    if count > limit * MAX_CHARACTERS_PER_TOKEN:
        raise refuse_length(f"{count} characters", limit, param)
