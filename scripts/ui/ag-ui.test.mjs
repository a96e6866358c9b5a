// `HttpAgent` checks each event against the protocol's schema and its rules of order.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { HttpAgent } from "@ag-ui/client";

import { staff as headers, url } from "./service.mjs";

function show({ role, content, toolCalls }) {
  const calls = (toolCalls ?? []).map((call) => call.function.name + call.function.arguments);
  return `${role}: ${[content ?? "", ...calls].join("")}`;
}

class Client extends HttpAgent {
  constructor(threadId) {
    super({ url: `${url}/ag-ui`, headers, threadId });
  }

  connect(input) {
    return new HttpAgent({ url: `${url}/ag-ui/connect`, headers }).run(input);
  }

  say(content, subscriber) {
    this.addMessage({ id: randomUUID(), role: "user", content });
    return this.runAgent({}, subscriber);
  }

  get screen() {
    return this.messages.map(show);
  }

  decide(approved) {
    const [{ id }] = this.pendingInterrupts;
    return this.runAgent({ resume: [{ interruptId: id, status: "resolved", payload: { approved } }] });
  }
}

test("a call shows its arguments and its result", async () => {
  const client = new Client("call");
  await client.say("Where is order 2?");

  const order = '{"item":"piano","paid":900000,"refunded":0}';
  assert.deepEqual(client.screen, [
    "user: Where is order 2?",
    'assistant: lookup{"order":2}',
    `tool: ${order}`,
    `assistant: Our records say: ${order}`,
  ]);
});

test("an approval is an interrupt, which a new client can resume", async () => {
  const first = new Client("approval");
  await first.say("Refund 500 cents of order 1.");
  assert.equal(first.pendingInterrupts[0].metadata.name, "refund");

  const client = new Client("approval");
  await client.connectAgent();
  assert.deepEqual(client.screen, first.screen);
  await client.decide(true);
  assert.deepEqual(client.screen.slice(-2), [
    "tool: Refunded 500 cents.",
    "assistant: Our records say: Refunded 500 cents.",
  ]);
  assert.deepEqual(client.pendingInterrupts, []);
});

test("a denial reaches the model, and stays an error after a reconnect", async () => {
  const client = new Client("denial");
  await client.say("Refund 500 cents of order 1.");
  await client.decide(false);
  assert.match(client.screen.at(-1), /Our records say: Denied/);

  const other = new Client("denial");
  await other.connectAgent();
  for (const { messages } of [client, other]) {
    assert.equal(messages.findLast(({ role }) => role === "tool").error, "The call was denied.");
  }
});

test("the text of a broken reply leaves the screen, and earlier messages stay", async () => {
  const client = new Client("broken");
  await client.say("Where is order 2?");
  const [earlier, frames] = [structuredClone(client.messages), []];
  await client.say("When do you open?", {
    onMessagesChanged: ({ messages }) => void frames.push(show(messages.at(-1))),
  });

  assert.ok(frames.includes("assistant: At noon, I"));
  assert.deepEqual(client.messages.slice(0, 4), earlier);
  assert.deepEqual(client.screen.slice(4), ["user: When do you open?", "assistant: At nine."]);
});

test("a client that reconnects in mid-reply has no gap or repeat", async () => {
  const client = new Client("reconnect");
  await client.say("Where is order 2?");
  const earlier = client.screen;
  await client.say("How do you ship?", {
    onMessagesChanged: ({ messages }) => {
      if (messages.at(-1).content === "By road, ") client.abortRun();
    },
  });
  assert.equal(client.screen.at(-1), "assistant: By road, ");

  const other = new Client("reconnect");
  await Promise.all([client.connectAgent(), other.connectAgent()]);
  const whole = [...earlier, "user: How do you ship?", "assistant: By road, ", "assistant: or by sea."];
  assert.deepEqual([client.screen, other.screen], [whole, whole]);

  await client.connectAgent();
  assert.deepEqual(client.screen, whole);
});
