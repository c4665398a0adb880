// Frames of wire 0.4.

import { canonical, cases, envelope, ENVELOPE_TAG, heading, NOW } from "./signing.mjs";
import { RECIPIENT as SERVER, SENDER as CLIENT } from "./signing.mjs";

const uri = (name) => `https://agentmessaging.ai/extensions/${name}/v1`;
let made = 0;

function frame(key, to, members) {
  const draft = envelope(++made, { v: "0.4.0", from: key.id, to: to.id, ...members });
  return { ...draft, sig: key.sign(ENVELOPE_TAG + canonical(draft)) };
}

const call = (method, params, members) =>
  frame(CLIENT, SERVER, { payload: { a2a: { method, params } }, ...members });
const answer = (request, a2a, members) =>
  frame(SERVER, CLIENT, { type: "respond", in_reply_to: request.id, payload: { a2a }, ...members });

const message = (role) => ({ messageId: "m1", role, parts: [{ text: "caf\u00e9" }] });
const status = (state) => ({ state: `TASK_STATE_${state}`, timestamp: NOW });
const task = (state) => ({ id: "t1", contextId: "c1", status: status(state) });
const asked = { message: message("ROLE_USER") };

function exchange([operation, params, result]) {
  const request = call(operation, params);
  return { operation, frames: [request, answer(request, { result })] };
}

function stream(operation) {
  const request = call(operation, asked);
  const ending = { statusUpdate: { taskId: "t1", contextId: "c1", status: status("COMPLETED") } };
  const events = [{ result: { task: task("WORKING") } }, { result: ending, final: true }];
  const deliveries = events.map((event, seq) => ({
    subject: seq ? "mesh.task.t1.stream" : "inbox",
    frame: answer(request, { ...event, streamId: request.id, seq }),
  }));
  return { name: "a stream", operation, frames: [request], deliveries };
}

function refused([error, code]) {
  const request = call("GetTask", { id: "t1" });
  const refusal = { code: error, message: "no", retryable: false, details: { a2a: { code } } };
  return { name: error, error, frames: [request, answer(request, {}, { error: refusal })] };
}

const reasons = `user_requested superseded deadline_exceeded budget_exhausted upstream_cancelled
  policy needs_not_furnished dependency_failed`.split(/\s+/);

function cancelled([given, activated, recorded]) {
  const params = { id: "t1", ...(given && { metadata: { [uri("cancel")]: given } }) };
  const meta = { a2a: activated ? { "A2A-Extensions": uri("cancel") } : {} };
  const request = call("CancelTask", params, { meta });
  if (recorded) {
    const result = { ...task("CANCELED"), metadata: { [uri("cancel")]: recorded } };
    return { frames: [request, answer(request, { result })], recorded };
  }
  const details = { a2a: { code: -32602, data: { reasons } } };
  const error = { code: "InvalidParamsError", message: "no", retryable: false, details };
  return { frames: [request, answer(request, {}, { error })], error: true };
}

const measured = { [uri("artifact-refs")]: { size: 3, digest: `sha256:${"ab".repeat(32)}` } };
const judged = (member, inputs) =>
  cases("name", inputs, ([value, ok]) => ({ [member]: value, expect: { ok } }));
const carrying = (members) => [call("GetTask", { id: "t1" }, members), !members];

export const a2aBinding = {
  ...heading("Signed frames of wire 0.4, and what a receiver makes of them.", "a2a"),
  identities: {
    comment: "Test keys, derived from public words. They control nothing.",
    client_seed: CLIENT.seed,
    client: CLIENT.id,
    server_seed: SERVER.seed,
    server: SERVER.id,
  },
  binding_uri: "https://agentmessaging.ai/bindings/a2a/v1",
  wire_version: "0.4.0",
  extensions: {
    offering: uri("offering"),
    budget: uri("budget"),
    audience: uri("audience"),
    artifactRefs: uri("artifact-refs"),
  },
  operations: {
    cases: [
      ...cases("name", {
        "a message": ["SendMessage", asked, { message: message("ROLE_AGENT") }],
        "a task": ["GetTask", { id: "t1" }, task("WORKING")],
        "an empty list": ["ListTasks", {}, { tasks: [], nextPageToken: "", totalSize: 0 }],
      }, exchange),
      stream("SendStreamingMessage"),
    ],
  },
  errors: { cases: [["TaskNotFoundError", -32001], ["InvalidParamsError", -32602]].map(refused) },
  part_by_reference: {
    parts: judged("part", {
      "a measured reference": [{ url: "mesh:artifacts:x", metadata: measured }, true],
      "a bare reference": [{ url: "mesh:artifacts:x" }, false],
      "two contents": [{ text: "a", data: {} }, false],
    }),
  },
  cancel_reasons: {
    uri: uri("cancel"),
    reasons,
    exchanges: cases("name", {
      "a reason": [{ reason: "superseded" }, true, { reason: "superseded" }],
      "no reason, with the extension off": [null, false, { reason: "user_requested" }],
      "no reason, with the extension on": [null, true, null],
    }, cancelled),
    objects: judged("value", {
      "an unmet need": [{ reason: "needs_not_furnished", unmetNeed: "file:text/csv" }, true],
      "no unmet need": [{ reason: "needs_not_furnished" }, false],
      "the spelling of 0.3": [{ reason: "needs_not_furnished", unmet_need: "file:a/b" }, false],
      "an unlisted reason": [{ reason: "bored" }, false],
    }),
  },
  legacy_fields: {
    cases: judged("frame", {
      none: carrying(),
      task_id: carrying({ task_id: "t1" }),
      "a null budget": carrying({ budget: null }),
    }),
  },
};
