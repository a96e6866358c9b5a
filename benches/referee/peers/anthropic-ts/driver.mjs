// The tool runner of Anthropic's TypeScript SDK. No mode orders calls that conflict.
//   eager:   every call but `send` starts mid-stream
//   reads:   only `lookup` starts mid-stream
//   default: calls start after the message
import Anthropic from '@anthropic-ai/sdk';
import { betaZodTool } from '@anthropic-ai/sdk/helpers/beta/zod';
import { z } from 'zod';
import { apiKey, baseURL, mode, model, names, post } from './referee.mjs';

const held = { eager: ['send'], reads: ['update', 'send'] }[mode('eager', 'reads', 'default')];
const inputSchema = z.object({ key: z.string(), tag: z.string(), note: z.string().optional() });

const client = new Anthropic({ baseURL, apiKey, maxRetries: 3, openTelemetry: false });
const runner = client.beta.messages.toolRunner({
  model,
  max_tokens: 4096,
  messages: [{ role: 'user', content: 'Go.' }],
  tools: names.map((name) => betaZodTool({ name, description: name, inputSchema, run: (input) => post(name, input) })),
  max_iterations: 250,
  stream: true,
  runToolsEagerly: Boolean(held),
  thread: false, // the referee keeps no server-side threads
});
for await (const stream of runner) {
  stream.on('contentBlock', (block) => {
    if (block.type === 'tool_use' && held?.includes(block.name)) runner.deferToolCall(block);
  });
  await stream.finalMessage();
}
