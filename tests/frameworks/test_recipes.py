"""Runs the recipes of docs/frameworks.md. Each scripted model calls tools, and answers with what they gave."""

import asyncio
import importlib.util
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
import touba

#: This shows that a command ran, and that it ran inside.
LOOK = "python -V; pwd"
INSIDE = "/tmp/.touba/work"


def recipe(heading):
    section = Path("frameworks.md").read_text().split(f"\n## {heading}\n")[1]
    code = section.split("```")[1].partition("\n")[2]
    assert code.count("\n") < 20
    return code


def follow(heading, model, prelude=""):
    file = Path(f"recipe_{heading.split()[0].replace('-', '_')}.py").resolve()
    file.write_text(prelude + recipe(heading))
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    module.model = model
    spec.loader.exec_module(module)
    return asyncio.run(module.main()) if inspect.iscoroutinefunction(module.main) else module.main()


def pydantic_model(*calls):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def answer(messages, _):
        results = [str(message.parts[0].content) for message in messages[2::2]]
        part = ToolCallPart(*calls[len(results)]) if len(results) < len(calls) else TextPart("|".join(results))
        return ModelResponse([part])

    return FunctionModel(answer)


def test_pydantic_ai():
    answer = follow("pydantic-ai", pydantic_model(("shell", {"command": LOOK})))
    assert answer == f"Python {sys.version.split()[0]}\n{INSIDE}\n"


def test_a_confined_function_has_the_model_try_again():
    Path("data").mkdir()
    Path("data/orders.csv").write_text("region,amount\nnorth,1\n")
    model = pydantic_model(("first_line", {"name": "orders"}), ("first_line", {"name": "orders.csv"}))
    # The sandbox imports the file too, and there nobody has given it a model.
    answer = follow("A confined function as a tool", model, "model = globals().get('model')\n")
    assert answer == "Only CSV files can be read.|region,amount\n"


def test_deepagents():
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    calls = [
        ("write_file", {"file_path": "/tmp/look.sh", "content": "python -V; false"}),
        ("edit_file", {"file_path": "/tmp/look.sh", "old_string": "false", "new_string": "pwd"}),
        ("execute", {"command": "sh /tmp/look.sh"}),
    ]

    class Scripted(BaseChatModel):
        _llm_type = property(lambda _: "scripted")

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *_, **__):
            done = sum(message.type == "tool" for message in messages)
            asked = [{"id": str(done), "name": name, "args": args} for name, args in calls[done : done + 1]]
            return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[-1].text, tool_calls=asked))])

    answer = follow("deepagents", Scripted())
    assert "Python 3." in answer and INSIDE in answer


def test_inspect():
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    calls = [
        ("bash", {"command": LOOK}),
        (
            "text_editor",
            {"command": "str_replace", "path": f"{INSIDE}/notes.txt", "old_str": "first", "new_str": "last"},
        ),
        ("python", {"code": "print(open('notes.txt').read())"}),
    ]

    def answer(messages, *_):
        results = [str(message.error or message.text) for message in messages if message.role == "tool"]
        if len(results) < len(calls):
            output = ModelOutput.for_tool_call("mockllm/model", *calls[len(results)])
        else:
            output = ModelOutput.from_content("mockllm/model", "|".join(results))
        # Without this, Inspect would download a tokenizer.
        output.usage = ModelUsage()
        return output

    looked, _, edited = follow("Inspect", get_model("mockllm/model", custom_outputs=answer)).split("|")
    assert looked.endswith(f"{INSIDE}\n") and edited == "Look last.\n"


def openai_model(*calls):
    from agents import set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message

    set_tracing_disabled(True)
    last = ModelStep(responder=lambda call: [assistant_message(json.dumps(call.input[-1]["output"]))])
    return ScriptedModel([*([call] for call in calls), last])


def test_openai_agents():
    def item(number, kind, **fields):
        return {"type": kind, "id": number, "call_id": number, "status": "completed", **fields}

    model = openai_model(
        item("1", "apply_patch_call", operation={"type": "create_file", "path": "a/look.sh", "diff": "+false\n"}),
        item(
            "2",
            "apply_patch_call",
            operation={"type": "update_file", "path": "a/look.sh", "diff": "@@\n-false\n+pwd\n"},
        ),
        item("3", "apply_patch_call", operation={"type": "create_file", "path": "a/other", "diff": "+\n"}),
        item("4", "apply_patch_call", operation={"type": "delete_file", "path": "a/other"}),
        item("5", "shell_call", action={"commands": ["sh a/look.sh; ls a", "sleep 600"], "timeout_ms": 2000}),
    )
    looked, slept = json.loads(follow("openai-agents", model))
    assert (looked["stdout"], slept["outcome"]["type"]) == (f"{INSIDE}\nlook.sh\n", "timeout")


def test_openai_agents_takes_a_confined_function():
    from agents import Agent, Runner, function_tool
    from agents.testing import function_call

    Path("sums.py").write_text('import agents\ndef add(a: int, b: int) -> int:\n    "Adds."\n    return a + b')
    add = function_tool(touba.confine(importlib.import_module("sums").add))
    assert (add.name, add.description, add.params_json_schema["required"]) == ("add", "Adds.", ["a", "b"])
    model = openai_model(function_call("add", {"a": 40, "b": 2}, call_id="1"))
    assert Runner.run_sync(Agent("adder", model=model, tools=[add]), "Add.").final_output == '"42"'


def test_smolagents():
    from smolagents import ChatMessage, Model

    cells = ["import os; dollars = 10 * rate(); 1 / 0", "final_answer([dollars, os.getcwd()])"]

    class Scripted(Model):
        def generate(self, messages, **_):
            assert len(cells) == 2 or "ZeroDivisionError" in str(messages[-1])
            return ChatMessage("assistant", f"<code>{cells.pop(0)}</code>")

    assert follow("smolagents", Scripted()) == [pytest.approx(11), INSIDE]


def test_vercel_ai_sdk():
    Path("package.json").write_text('{"type": "module"}')
    Path("recipe.ts").write_text(
        f'import {{ model }} from "./model.js";\n{recipe("Vercel AI SDK")}console.log(await main());'
    )
    flags = ["--strict", "--skipLibCheck", "--target", "es2022", "--module", "nodenext"]
    subprocess.run(["node", "node_modules/typescript/bin/tsc", *flags, "recipe.ts"], check=True)
    python, add = json.loads(subprocess.run(["node", "recipe.js"], stdout=subprocess.PIPE, check=True).stdout)
    assert (python["output"]["value"]["text"], add["output"]["value"]) == (repr(INSIDE), 42)
