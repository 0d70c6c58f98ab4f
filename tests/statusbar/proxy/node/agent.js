// An ordinary agent. It knows nothing of the proxy: its base URL comes from OPENAI_BASE_URL.
import OpenAI from "openai";

const [api, mode] = process.argv.slice(2);
const client = new OpenAI();
const history = [{ role: "user", content: "Get my refund from Acme." }];
const tool = { name: "dial", parameters: { type: "object", properties: { merchant: { type: "string" } } } };
const dialled = [];

function dial({ merchant }) {
  dialled.push(merchant);
  return "no answer";
}

async function chat() {
  const request = { model: "scripted", messages: history, tools: [{ type: "function", function: tool }] };
  const { completions } = client.chat;
  for (;;) {
    const reply = await (mode === "streamed" ? completions.stream(request).finalChatCompletion() : completions.create(request));
    const { message } = reply.choices[0];
    history.push(message);
    if (!message.tool_calls?.length) return message.content;
    for (const call of message.tool_calls) {
      history.push({ role: "tool", tool_call_id: call.id, content: dial(JSON.parse(call.function.arguments)) });
    }
  }
}

async function responses() {
  const request = { model: "scripted", input: history, tools: [{ type: "function", ...tool }] };
  for (;;) {
    const reply = await (mode === "streamed" ? client.responses.stream(request).finalResponse() : client.responses.create(request));
    history.push(...reply.output);
    const calls = reply.output.filter((item) => item.type === "function_call");
    if (!calls.length) return reply.output.at(-1).content[0].text;
    for (const call of calls) {
      history.push({ type: "function_call_output", call_id: call.call_id, output: dial(JSON.parse(call.arguments)) });
    }
  }
}

const answer = await { chat, responses }[api]();
console.log(JSON.stringify({ dialled, answer }));
