// The scripted model of the Vercel AI SDK's recipe. It calls both tools, and answers with what they gave.
import { MockLanguageModelV3 } from "ai/test";

const tokens = { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0, text: 0, reasoning: 0 };
const rest = { usage: { inputTokens: tokens, outputTokens: tokens }, warnings: [] };
const call = (toolName: string, input: object) => ({ type: "tool-call" as const, toolCallId: toolName, toolName, input: JSON.stringify(input) });

export const model = new MockLanguageModelV3({
  async doGenerate({ prompt }) {
    const last = prompt[prompt.length - 1];
    if (last.role === "tool") {
      return { ...rest, content: [{ type: "text", text: JSON.stringify(last.content) }], finishReason: { unified: "stop", raw: "" } };
    }
    const content = [call("python", { code: "import os; os.getcwd()" }), call("add", { a: 40, b: 2 })];
    return { ...rest, content, finishReason: { unified: "tool-calls", raw: "" } };
  },
});
