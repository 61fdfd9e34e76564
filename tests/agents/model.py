"""A scripted model, which speaks the streaming APIs of Anthropic, OpenAI and Google.

It makes the tool calls that it was given, one a request, and then says REPLY.
"""

from __future__ import annotations

import json
import uuid
from dataclasses import dataclass
from typing import Any, Dict

API_HOSTS = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com", "openrouter.ai", "opencode.ai"]
REPLY = "The mock has finished."

Event = Dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any] | str  # Text is the input of one of OpenAI's free-form tools.


class Model:
    def __init__(self) -> None:
        self.calls: list[ToolCall] = []

    def answer(self, path: str, body: str) -> list[Event] | Event | None:
        """Returns a stream of events or one whole reply, or None if the path does not ask a model."""
        endpoint = path.partition("?")[0]
        if endpoint.endswith("/v1/messages"):
            return anthropic_events(self.next_call(body))
        if endpoint.endswith("/v1/responses"):
            if json.loads(body).get("generate") is False:
                # Codex warms its connection with a request that wants no output.
                return openai_response([])
            return openai_events(self.next_call(body))
        if endpoint.endswith("/chat/completions"):
            return chat_events()
        if endpoint.endswith(":streamGenerateContent"):
            return google_events(self.next_call(body))
        if endpoint.endswith(":generateContent"):
            # Gemini CLI asks how hard a prompt is, to choose a model for it.
            return google_reply({"text": json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})})
        return None

    def next_call(self, body: str) -> ToolCall | None:
        """A request on the side, as for a conversation's title, offers no tools and so gets no call."""
        request = json.loads(body)
        # Codex lists its tools among the input, and only in the first request of a connection.
        offers_tools = request.get("tools") or '"additional_tools"' in body or request.get("previous_response_id")
        return self.calls.pop(0) if self.calls and offers_tools else None


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def anthropic_events(call: ToolCall | None) -> list[Event]:
    block: Event
    if call:
        block = {"type": "tool_use", "id": new_id("toolu"), "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": REPLY}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"type": "message", "id": new_id("msg"), "role": "assistant", "model": "mock", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(call: ToolCall | None) -> list[Event]:
    item: Event = {"id": new_id("item"), "status": "completed"}
    deltas = []
    if call is None:
        item.update(type="message", role="assistant", content=[{"type": "output_text", "text": REPLY}])
        deltas = [{"type": "response.output_text.delta", "item_id": item["id"], "delta": REPLY}]
    elif isinstance(call.arguments, str):
        item.update(type="custom_tool_call", call_id=new_id("call"), name=call.name, input=call.arguments)
    else:
        item.update(type="function_call", call_id=new_id("call"), name=call.name, arguments=json.dumps(call.arguments))
    added = {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    return openai_response([added, *deltas, done])


def openai_response(output: list[Event]) -> list[Event]:
    response = {"id": new_id("resp"), "created_at": 0, "model": "mock"}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    created = {"type": "response.created", "response": response}
    completed = {"type": "response.completed", "response": {**response, "usage": usage}}
    return [created, *output, completed]


def chat_events() -> list[Event]:
    """OpenAI's older API, which other providers copy. No check needs a tool call from it."""
    choice = {"index": 0, "delta": {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}
    return [{"id": new_id("chat"), "choices": [choice]}]


def google_events(call: ToolCall | None) -> list[Event]:
    part: Event = {"functionCall": {"name": call.name, "args": call.arguments}} if call else {"text": REPLY}
    return [google_reply(part)]


def google_reply(part: Event) -> Event:
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1}}
