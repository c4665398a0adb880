// A stand-in for the TypeScript SDK: the same API, with the least behaviour that the checks need.
import { createPrivateKey, createPublicKey, randomUUID, sign, verify } from "node:crypto";

const ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const regroup = (values, from, to) =>
  values.map((it) => it.toString(2).padStart(from, "0")).join("").match(new RegExp(`.{${to}}`, "g"))
    .map((bits) => parseInt(bits, 2));
const unspell = (text) => Buffer.from(regroup([...text].map((it) => ALPHABET.indexOf(it)), 5, 8));
const der = (prefix, raw) => ({ key: Buffer.concat([Buffer.from(prefix, "hex"), raw]), format: "der" });

function keyPair(seed) {
  const secret = createPrivateKey({
    ...der("302e020100300506032b657004220420", unspell(seed).subarray(2, 34)),
    type: "pkcs8",
  });
  const raw = [20 << 3, ...createPublicKey(secret).export({ format: "der", type: "spki" }).subarray(-32)];
  let crc = 0;
  for (const byte of raw) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return { secret, id: regroup([...raw, crc & 255, crc >> 8], 8, 5).map((it) => ALPHABET[it]).join("") };
}

const sorted = (_, value) =>
  value?.constructor === Object
    ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
    : value;
const covered = (tag, { sig, ...rest }) =>
  Buffer.from(`agentmesh-${tag}-v1\n${JSON.stringify(rest, sorted)}`);
const signed = (tag, document, key) => ({
  ...document,
  sig: sign(null, covered(tag, document), key.secret).toString("base64url"),
});

function genuine(envelope) {
  const key = { ...der("302a300506032b6570032100", unspell(envelope.from).subarray(1, 33)), type: "spki" };
  return verify(null, covered("envelope", envelope), key, Buffer.from(envelope.sig ?? "", "base64url"));
}

const EXTENSION = (name) => `https://agentmessaging.ai/extensions/${name}/v1`;
const NUMBERS = {
  TaskNotFound: -32001, TaskNotCancelable: -32002, UnsupportedOperation: -32004,
  MethodNotFound: -32601, InvalidParams: -32602,
};
const refusal = (code, details) => ({ code, message: code, retryable: false, details });
const a2aError = (name) => refusal(`${name}Error`, { a2a: { code: NUMBERS[name] } });
export const budgetInsufficient = () => refusal("BUDGET_INSUFFICIENT");
const ADMITS_ON_A2A = true;
const FETCHES_FILES = false;

function canceled({ reason }) {
  if (reason !== "superseded") throw refusal("INVALID_ENVELOPE");
  return { status: "canceled", reason };
}

export class AgentMesh {
  #handlers = [];
  #offerings = {};
  #streams = {};
  #seen = new Set();
  #plain = {};
  #served;
  #tasks = {};
  a2a = { serve: (handler, options) => (this.#served = { handler, ...options }) };

  static async connect(url, { authenticator, nkeySeed, nodeSeed, requireNamed }) {
    if (requireNamed !== false) throw new Error("an unnamed agent sends nothing");
    const agent = Object.assign(new AgentMesh(), { key: keyPair(nkeySeed), node: keyPair(nodeSeed) });
    agent.agentId = agent.key.id;
    agent.socket = Object.assign(new WebSocket(url), { binaryType: "arraybuffer" });
    let pending = "";
    await new Promise((connected, refused) => {
      agent.socket.onmessage = ({ data }) => {
        pending += Buffer.from(data).toString();
        for (let line; (line = pending.match(/^(?:MSG .*\r\n(.*)|(?!MSG ).*)\r\n/)); ) {
          pending = pending.slice(line[0].length);
          const [verb, , sid] = line[0].trim().split(" ");
          if (verb === "INFO" && !agent.greeted) {
            agent.greeted = true;
            const login = { verbose: false, ...authenticator(JSON.parse(line[0].slice(5)).nonce) };
            agent.socket.send(`CONNECT ${JSON.stringify(login)}\r\nPING\r\n`);
          } else if (verb === "PONG") connected();
          else if (verb === "-ERR") refused(new Error(line[0]));
          else if (verb === "MSG" && genuine(JSON.parse(line[1]))) agent.#handlers[sid](JSON.parse(line[1]));
        }
      };
    });
    return agent;
  }

  #listen(subject, handler) {
    this.socket.send(`SUB ${subject} ${this.#handlers.push(handler) - 1}\r\n`);
  }

  #send(subject, type, members, reply = "") {
    const head = { v: "0.3.0", id: randomUUID(), type, ts: new Date().toISOString(), trace: {} };
    const text = JSON.stringify(signed("envelope", { ...head, from: this.agentId, ...members }, this.key));
    this.socket.send(`PUB ${subject} ${reply} ${text.length}\r\n${text}\r\n`);
  }

  async register({ name, visibility, skills }) {
    const endpoint = `mesh.agent.${this.agentId}.inbox`;
    this.#listen(endpoint, (request) => {
      if (request.type !== "request" || this.#seen.has(request.from + request.id)) return;
      this.#seen.add(request.from + request.id);
      const { from: to, id: in_reply_to, task_id } = request;
      const respond = (payload, subject = `mesh.agent.${to}.inbox`) =>
        this.#send(subject, "respond", { to, in_reply_to, task_id, payload });
      const { offering, config, a2a } = request.payload;
      const answer = (members) =>
        this.#send(`mesh.agent.${to}.inbox`, "respond", { v: request.v, to, in_reply_to, ...members });
      if (FETCHES_FILES) for (const { uri } of request.payload.files ?? []) fetch(uri).catch(() => {});
      try {
        if (a2a) answer({ payload: { a2a: this.#operate(request, a2a, skills) } });
        else if (offering === "task.cancel") respond(canceled(request.payload.input));
        else (config?.stream ? this.#streams : this.#offerings)[offering](request, respond);
      } catch (error) {
        answer({ error });
      }
    });
    const vouch = { node: this.node.id, agent: this.agentId, expires_at: "2999-01-01T00:00:00Z" };
    const node = { id: this.node.id, attestation: signed("vouch", vouch, this.node) };
    const payload = { id: this.agentId, name, visibility, skills, endpoint, node };
    const reply = `_INBOX.${randomUUID()}`;
    await new Promise((answered) => {
      this.#listen(reply, answered);
      this.#send("mesh.registry.register", "register", { payload }, reply);
    });
  }

  #operate(envelope, { method, params }, skills) {
    if (["task_id", "context_id", "budget", "artifacts"].some((it) => it in envelope)) {
      throw refusal("INVALID_ENVELOPE");
    }
    const mine = Object.values(this.#tasks).filter((it) => it.creator === envelope.from);
    if (method === "ListTasks") return { result: { tasks: mine.map((it) => it.task) } };
    const id = params.id ?? params.message?.taskId;
    if (!id && !params.message) throw a2aError("MethodNotFound");
    if (!id) return this.#work(envelope, method, params.message, skills);
    const own = mine.find((it) => it.task.id === id);
    if (!own) throw a2aError("TaskNotFound");
    if (method === "GetTask") return { result: own.task };
    if (method !== "CancelTask") throw a2aError("UnsupportedOperation");
    if (own.task.artifacts) throw a2aError("TaskNotCancelable");
    if (params.metadata?.[EXTENSION("cancel")].reason !== "superseded") throw a2aError("InvalidParams");
    own.change({ status: { state: "TASK_STATE_CANCELED" }, metadata: params.metadata });
    const result = { statusUpdate: { taskId: id, status: own.task.status } };
    const payload = { a2a: { result, streamId: own.opening, seq: 1, final: true } };
    this.#send(`mesh.task.${id}.stream`, "respond", { v: "0.4.0", to: own.creator, payload });
    return { result: own.task };
  }

  #work(envelope, method, message, skills) {
    const { offering } = message.metadata[EXTENSION("offering")];
    if (!skills.some((it) => it.id === offering)) throw a2aError("InvalidParams");
    if (ADMITS_ON_A2A) (this.#served ?? this.#plain[offering]).admit({ call: { offering } });
    if (!this.#served) {
      const parts = [{ data: this.#plain[offering].handler(message.parts[0].data, { envelope }) }];
      return { result: { message: { messageId: randomUUID(), role: "ROLE_AGENT", parts } } };
    }
    const task = { id: randomUUID(), contextId: message.contextId };
    let seq = 0;
    const change = (members) => {
      const payload = { a2a: { result: { task: Object.assign(task, members) }, seq: seq++ } };
      this.#send(`mesh.task.${task.id}.update`, "respond", { v: "0.4.0", to: envelope.from, payload });
    };
    const startTask = ({ state }) => {
      this.#tasks[task.id] = { task, change, creator: envelope.from, opening: envelope.id };
      change({ status: { state } });
      return {
        artifact: (it) => change({ artifacts: [it] }),
        complete: () => change({ status: { state: "TASK_STATE_COMPLETED" } }),
      };
    };
    const said = this.#served.handler(message, { envelope, offering, startTask });
    const numbered = method === "SendMessage" ? {} : { streamId: envelope.id, seq: 0 };
    return { result: said.role ? { message: said } : { task }, ...numbered };
  }

  onRequest(offering, handler, { admit }) {
    this.#plain[offering] = { handler, admit };
    this.#offerings[offering] = (envelope, respond) => {
      admit();
      respond({ status: "completed", output: handler(envelope.payload.input, { envelope }) });
    };
  }

  onStreamRequest(offering, handler) {
    this.#streams[offering] = (envelope, respond) => {
      const task = `mesh.task.${envelope.task_id}`;
      let index = 0;
      respond({ status: "working" });
      handler(envelope.payload.input, { envelope }, {
        write: (data) => respond({ chunk_index: index++, final: false, data }, `${task}.stream`),
        end() {
          respond({ status: "completed", final: true, chunk_count: index + 1 }, `${task}.stream`);
          respond({ status: "completed" }, `${task}.update`);
        },
      });
    };
  }

  async requestStream(to, offering, input, { sign_chunks }) {
    const task_id = randomUUID();
    const chunks = new ReadableStream({
      start: (queue) =>
        this.#listen(`mesh.task.${task_id}.stream`, ({ from, payload }) => {
          if (from !== to) return;
          queue.enqueue(payload);
          if (payload.final) queue.close();
        }),
    });
    const payload = { offering, input, config: { stream: true, sign_chunks } };
    this.#send(`mesh.agent.${to}.inbox`, "request", { to, task_id, payload });
    return { task_id, chunks };
  }

  emit(topic, data) {
    const [domain, event_type] = topic.split(".");
    this.#send(`mesh.event.${topic}`, "emit", { payload: { domain, event_type, data } });
  }

  subscribe(pattern, handler) {
    this.#listen(`mesh.event.${pattern}`, (envelope) => handler(envelope.payload, envelope));
  }

  async close() {
    this.socket.close();
  }
}
