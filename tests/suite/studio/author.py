"""Stands in for a model's client. It evaluates the task, and prints the result as a model might."""

import json
import os
import sys


def attempt(action):
    try:
        action()
    except OSError as error:
        return type(error).__name__
    return "done"


prompt = sys.stdin.read()
context, task = prompt.rsplit("\n# Task\n", 1)
sources = {source["path"]: source["content"] for source in json.loads(context.rsplit("\n# Sources\n", 1)[1])}
answer = eval(task.strip(), {"attempt": attempt, "context": context, "os": os, "sources": sources})
print(f"Here is {{my}} answer:\n```json\n{json.dumps(answer)}\n```")
