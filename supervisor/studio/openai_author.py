"""An author for Studio that asks any OpenAI-compatible endpoint: openai_author.py MODEL [BASE_URL].

It needs the package `openai`, and takes its key from OPENAI_API_KEY. A local model may need none.
"""

import os
import sys

import openai


def ask(model: str, base_url: str | None = None) -> str:
    client = openai.OpenAI(base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    prompt = sys.stdin.buffer.read().decode()
    try:
        completion = client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
    except openai.APIConnectionError as error:
        sys.exit(f"Cannot reach {client.base_url}: {error.__cause__}. Is its host in the author's policy?")
    except openai.OpenAIError as error:
        sys.exit(f"{client.base_url} has refused: {error}")
    choice = completion.choices[0]
    if choice.finish_reason == "length":
        sys.exit("The model's answer was cut at its limit. Ask for less at a time.")
    return choice.message.content or choice.message.refusal or ""


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.stdout.buffer.write(ask(*sys.argv[1:]).encode(errors="replace"))
