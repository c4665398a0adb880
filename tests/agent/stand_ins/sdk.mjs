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

export class AgentMesh {
  #handlers = [];
  #offerings = {};
  #streams = {};
  #seen = new Set();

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
      const { offering, config } = request.payload;
      (config?.stream ? this.#streams : this.#offerings)[offering](request, respond);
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

  onRequest(offering, handler) {
    this.#offerings[offering] = (envelope, respond) =>
      respond({ status: "completed", output: handler(envelope.payload.input, { envelope }) });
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
