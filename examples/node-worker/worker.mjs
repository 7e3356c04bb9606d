// A Rollyard worker for Node.js 18 or later, with no dependencies: node worker.mjs [AGENT_FILE]
// It reads ROLLYARD_SERVER, ROLLYARD_WORKER_TOKEN, ROLLYARD_QUEUE and ROLLYARD_SLOTS.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

const { env, argv } = process;
const server = (env.ROLLYARD_SERVER ?? "http://127.0.0.1:8420").replace(/\/+$/, "");
const token = env.ROLLYARD_WORKER_TOKEN ?? env.ROLLYARD_TOKEN;
const { default: agent } = await import(argv[2] ? pathToFileURL(argv[2]) : "./agent.mjs");
const me = {
  id: randomUUID(),
  name: `${hostname()}:${process.pid}`,
  queues: [env.ROLLYARD_QUEUE ?? "default"],
  slots: Number(env.ROLLYARD_SLOTS ?? 4),
  agent_version: env.ROLLYARD_AGENT_VERSION,
};
const held = new Map(); // attempt id -> the AbortController of its agent
const versions = new Map(); // resources id -> texts, which never change
let stopping = false;

// Every write carries an id that its sender chose, so any request is safe to repeat.
async function call(method, path, json, seconds = 30) {
  for (let failures = 0; ; failures++) {
    let reply, text;
    try {
      reply = await fetch(`${server}/v1/${path}`, {
        method,
        body: json,
        headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
        signal: AbortSignal.timeout(Math.ceil(seconds * 1000)),
      });
      text = await reply.text();
    } catch {
      reply = null;
    }
    if (reply?.ok) return JSON.parse(text);
    if (reply && reply.status < 500 && reply.status !== 408 && reply.status !== 429) {
      throw Object.assign(new Error(`${reply.status} from ${path}: ${text}`), { status: reply.status });
    }
    if (failures === 3) console.error(`No answer from ${server}. Still trying.`);
    await sleep(Math.min(500, 20 * 2 ** failures) * (0.5 + Math.random() / 2));
  }
}

const post = (path, body, seconds) => call("POST", path, JSON.stringify(body), seconds);

async function postAsWorker(route, body, seconds) {
  try {
    return await post(`workers/${me.id}/${route}`, body, seconds);
  } catch (error) {
    if (error.status !== 404) throw error;
    await post("workers", me); // The service has forgotten us.
    return post(`workers/${me.id}/${route}`, body, seconds);
  }
}

async function resourcesOf(id) {
  const texts = versions.get(id) ?? (id ? (await call("GET", `resources/${id}`)).texts : {});
  versions.set(id, texts);
  if (versions.size > 64) versions.delete(versions.keys().next().value);
  return { ...texts };
}

function failure(error) {
  const outage =
    error?.retry ||
    [401, 402, 403, 408, 429].includes(error?.status) ||
    error?.status >= 500 ||
    isNetworkError(error);
  const message = String(error?.stack ?? error).slice(0, 16000);
  return { error: { kind: outage ? "infrastructure" : "agent", message } };
}

function isNetworkError(error, depth = 8) {
  if (!error || !depth) return false;
  const codes = /^(ECONN|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|E(NET|HOST)UNREACH|UND_ERR_)/;
  const named = /^APIConnection/.test(error.constructor?.name);
  return named || codes.test(error.code) || isNetworkError(error.cause, depth - 1);
}

async function resultOf(attempt, signal) {
  try {
    const { seed, models, traceparent } = attempt;
    const resources = await resourcesOf(attempt.resources_id).catch((error) => {
      throw Object.assign(error, { retry: true });
    });
    const context = { resources, seed, models, traceparent, signal, baseUrl: `${server}/v1` };
    const result = await agent(attempt.input, context);
    return JSON.stringify(typeof result === "object" && result ? result : { reward: result });
  } catch (error) {
    return JSON.stringify(failure(error));
  }
}

async function run(attempt) {
  const control = new AbortController();
  held.set(attempt.id, control);
  const aborted = new Promise((resolve) => control.signal.addEventListener("abort", () => resolve()));
  const started = !stopping;
  const json = started && (await Promise.race([resultOf(attempt, control.signal), aborted]));
  const path = `attempts/${attempt.id}`;
  try {
    if (json) {
      await call("POST", `${path}/result`, json).catch((error) => {
        // A refused result leaves the attempt open, so say why.
        if (error.status !== 413 && error.status !== 422) throw error;
        return post(`${path}/result`, { error: { kind: "agent", message: error.message } });
      });
    } else if (stopping) {
      await post(`${path}/release`, { started });
    }
  } catch (error) {
    if (error.status !== 409 && error.status !== 404) throw error; // The attempt was over.
  } finally {
    held.delete(attempt.id);
  }
}

async function slot() {
  while (!stopping) {
    const claim = { max: 1, wait: 20, claim_id: randomUUID() };
    const { attempts } = await postAsWorker("claim", claim, 30);
    await (attempts.length ? run(attempts[0]) : sleep(50));
  }
}

// The server enforces timeouts for us: an attempt past its own gets a stop order.
async function heartbeats(seconds) {
  for (;;) {
    await sleep(seconds * 1000);
    const beat = { attempt_ids: [...held.keys()] };
    const { stop } = await postAsWorker("heartbeat", beat, Math.max(seconds, 0.5));
    for (const id of stop) held.get(id)?.abort();
  }
}

async function shutDown() {
  stopping = true;
  setTimeout(() => process.exit(1), 60_000);
  for (const control of held.values()) control.abort();
  while (held.size) await sleep(10);
  await call("DELETE", `workers/${me.id}`);
  process.exit(0);
}

try {
  const { lease_seconds } = await post("workers", me);
  process.once("SIGTERM", shutDown).once("SIGINT", shutDown);
  console.error(`Serving ${me.queues} with ${me.slots} slots.`);
  const slots = Array.from({ length: me.slots }, slot);
  await Promise.all([heartbeats(Math.min(lease_seconds / 4, 2)), ...slots]);
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exit(1);
}
