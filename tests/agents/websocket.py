"""As much of a WebSocket server as Codex needs: text messages, without compression."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator
from io import BufferedIOBase

HANDSHAKE_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
CONTINUATION, TEXT, CLOSE = 0, 1, 8
FINAL = 0x80
# In place of a length, these say that the length follows in 2 or in 8 bytes.
LENGTH_16, LENGTH_64 = 126, 127


def accept_key(key: str) -> str:
    return base64.b64encode(hashlib.sha1((key + HANDSHAKE_GUID).encode()).digest()).decode()


def messages(stream: BufferedIOBase) -> Iterator[str]:
    """Yields each text message of a client, until the client closes."""
    message = b""
    while True:
        head = stream.read(2)
        if len(head) < 2 or head[0] & 0x0F == CLOSE:
            return
        length = head[1] & 0x7F
        if length in (LENGTH_16, LENGTH_64):
            length = int.from_bytes(stream.read(2 if length == LENGTH_16 else 8), "big")
        mask = stream.read(4)
        payload = bytes(byte ^ mask[index % 4] for index, byte in enumerate(stream.read(length)))

        if head[0] & 0x0F in (TEXT, CONTINUATION):
            message += payload
            if head[0] & FINAL:
                yield message.decode()
                message = b""


def text_frame(text: str) -> bytes:
    payload = text.encode()
    if len(payload) < LENGTH_16:
        return bytes([FINAL | TEXT, len(payload)]) + payload
    return bytes([FINAL | TEXT, LENGTH_16]) + len(payload).to_bytes(2, "big") + payload
