// Runs the support service for the tests of one file: on loopback, with its scripted model.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";

const folder = await mkdtemp(join(tmpdir(), "headstart-ui-"));
const service = spawn(process.env.SERVICE, {
  // Nothing is inherited, so that a key or a database in the environment is not used.
  env: { LISTEN: "127.0.0.1:0", SESSIONS: folder, SCRIPT_PACE_MS: "200" },
  stdio: ["ignore", "pipe", "inherit"],
});
const exited = once(service, "exit");
after(async () => {
  service.kill();
  await exited;
  await rm(folder, { recursive: true });
});

const [greeting] = await once(createInterface({ input: service.stdout }), "line");

export const url = greeting.replace("listening on ", "");
export const staff = { authorization: "Bearer acme-staff" };
export const customer = { authorization: "Bearer acme-customer" };
