// `AbstractChat` is the state machine under `useChat`, and under its Vue and Svelte counterparts.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  validateUIMessages,
} from "ai";

import { customer, staff, url } from "./service.mjs";

/** A message as a line of text, with each call as its name and state. */
function show(message) {
  const showPart = (part) => (part.toolCallId ? `[${part.type} ${part.state}]` : (part.text ?? ""));
  return message.parts.map(showPart).join("");
}

class Chat extends AbstractChat {
  /** Each form that a message has had on the screen. */
  frames = [];
  onFrame = () => {};

  constructor(id, messages = [], headers = staff) {
    const state = {
      status: "ready",
      messages,
      snapshot: (value) => structuredClone(value),
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => {
        state.messages[index] = structuredClone(message);
        this.frames.push(show(message));
        this.onFrame(show(message));
      },
    };
    super({ id, state, transport: new DefaultChatTransport({ api: `${url}/ai-sdk`, headers }) });
  }

  /** Loads the chat as a new page does. */
  static async load(id, headers = staff) {
    const response = await fetch(`${url}/ai-sdk/${id}/messages`, { headers });
    return new Chat(id, await validateUIMessages({ messages: await response.json() }), headers);
  }

  get screen() {
    assert.ifError(this.error);
    return this.messages.map(show);
  }

  async decide(approved) {
    const { approval } = this.lastMessage.parts.find((part) => part.state === "approval-requested");
    await this.addToolApprovalResponse({ id: approval.id, approved });
    assert.ok(lastAssistantMessageIsCompleteWithApprovalResponses(this));
    await this.sendMessage();
  }
}

test("a call streams its input, and shows its output", async () => {
  const chat = new Chat("call");
  await chat.sendMessage({ text: "Where is order 2?" });

  assert.match(chat.screen[1], /^\[tool-lookup output-available\]Our records say: .*piano/);
  assert.ok(chat.frames.includes("[tool-lookup input-streaming]"));
  const { input, output } = chat.lastMessage.parts.find((part) => part.toolCallId);
  assert.deepEqual([input, output.item], [{ order: 2 }, "piano"]);
  assert.deepEqual((await Chat.load("call")).screen, chat.screen);
});

test("an approval survives a reload, and continues the same message", async () => {
  const first = new Chat("approval");
  await first.sendMessage({ text: "Refund 500 cents of order 1." });
  assert.equal(first.screen[1], "[tool-lookup output-available][tool-refund approval-requested]");

  const chat = await Chat.load("approval");
  await chat.resumeStream();
  assert.deepEqual(chat.screen, first.screen);
  await chat.decide(true);
  assert.deepEqual(chat.screen.slice(1), [
    "[tool-lookup output-available][tool-refund output-available]Our records say: Refunded 500 cents.",
  ]);
});

test("a customer sees the lookup and the answer, and neither sees nor approves the refund", async () => {
  const chat = new Chat("customer", [], customer);
  await chat.sendMessage({ text: "Refund 300 cents of order 1." });
  assert.equal(chat.screen[1], "[tool-lookup output-available]");

  await (await Chat.load("customer")).decide(true);
  await chat.resumeStream();
  assert.equal(chat.screen[1], "[tool-lookup output-available]Our records say: Refunded 300 cents.");
  assert.deepEqual((await Chat.load("customer", customer)).screen, chat.screen);
});

test("a denial is shown as one", async () => {
  const chat = new Chat("denial");
  await chat.sendMessage({ text: "Refund 500 cents of order 1." });
  await chat.decide(false);
  assert.match(chat.screen[1], /\[tool-refund output-denied\]Our records say: Denied/);
  await validateUIMessages({ messages: chat.messages });
});

test("the text of a broken reply leaves the screen", async () => {
  const chat = new Chat("broken");
  await chat.sendMessage({ text: "When do you open?" });
  assert.ok(chat.frames.includes("At noon, I"));
  assert.deepEqual(chat.screen, ["When do you open?", "At nine."]);
});

test("a client that reconnects in mid-reply has no gap or repeat", async () => {
  const chat = new Chat("reconnect");
  const stopped = new Promise((resolve) => {
    chat.onFrame = (frame) => frame === "By road, " && resolve();
  }).then(() => chat.stop());
  await Promise.all([chat.sendMessage({ text: "How do you ship?" }), stopped]);
  assert.equal(chat.screen[1], "By road, ");

  const reloaded = await Chat.load("reconnect");
  assert.deepEqual(reloaded.screen, ["How do you ship?"], "the reply is still being written");
  await Promise.all([chat.resumeStream(), reloaded.resumeStream()]);
  const whole = ["How do you ship?", "By road, or by sea."];
  assert.deepEqual([chat.screen, reloaded.screen], [whole, whole]);

  await chat.resumeStream();
  assert.deepEqual(chat.screen, whole);
});

test("editing and regenerating change the session too", async () => {
  const chat = new Chat("edit");
  await chat.sendMessage({ text: "Hello." });
  await chat.sendMessage({ text: "Where is order 1?" });
  await chat.sendMessage({ text: "Where is order 2?", messageId: chat.messages[2].id });
  await chat.regenerate();

  assert.equal(chat.screen.length, 4);
  assert.match(chat.screen[3], /piano/);
  assert.deepEqual((await Chat.load("edit")).screen, chat.screen);
});
