// Prints the known answers of t01 and t09, made with nothing but Node's own library:
//   node scripts/make-known-answers.mjs > src/meshwatch/checks/peering/known_answers.json
import { createHash, createPrivateKey, createPublicKey, sign } from "node:crypto";

const PKCS8_ED25519 = Buffer.from("302e020100300506032b657004220420", "hex");
const USER = 20 << 3;
const ACCOUNT = 0;

// JavaScript sorts by UTF-16 code unit and prints numbers as RFC 8785 requires.
function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const member = (name) => `${JSON.stringify(name)}:${canonical(value[name])}`;
  return `{${Object.keys(value).sort().map(member).join(",")}}`;
}

function nkey(kind, raw) {
  const body = [kind, ...raw];
  let crc = 0;
  for (const byte of body) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  const bits = [...body, crc & 0xff, crc >> 8].map((b) => b.toString(2).padStart(8, "0")).join("");
  return bits.replace(/.{5}/g, (group) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[parseInt(group, 2)]);
}

// A key's secret is the SHA-256 of its label, so these keys protect nothing.
function keyOf(label, kind) {
  const der = Buffer.concat([PKCS8_ED25519, createHash("sha256").update(label).digest()]);
  const secret = createPrivateKey({ key: der, format: "der", type: "pkcs8" });
  const raw = Buffer.from(createPublicKey(secret).export({ format: "jwk" }).x, "base64url");
  return { label, secret, id: nkey(kind, raw) };
}

function signed(key, tag, document) {
  const sig = sign(null, Buffer.from(tag + canonical(document)), key.secret).toString("base64url");
  return { key_label: key.label, document: { ...document, sig } };
}

const agent = keyOf("meshwatch t01 agent", USER);
const operator = keyOf("meshwatch t09 operator", ACCOUNT);

const envelope = signed(agent, "agentmesh-envelope-v1\n", {
  v: "0.3.0",
  id: "019b76da-a800-7000-8000-000000000001",
  type: "request",
  ts: "2026-01-01T00:00:00.000Z",
  from: agent.id,
  to: keyOf("meshwatch t01 recipient", USER).id,
  trace: { trace_id: "0123456789abcdef0123456789abcdef", span_id: "0123456789abcdef" },
  meta: { hops: 1 },
  payload: {
    offering: "chat",
    input: {
      text: 'Grüße, "mesh"\n\u001f/',
      "\uff21": "sorts last by code unit",
      "\u{1f600}": "sorts last by code point",
      numbers: [0.5, 1e21, 1e-7],
      nothing: null,
    },
  },
});

const attestation = signed(operator, "", {
  type: "agentmesh-trust-attestation-v1",
  issuer: operator.id,
  subject: keyOf("meshwatch t09 node", USER).id,
  claims: { trust_tier: "verified", role: "participant", site: "Zürich" },
  issued_at: "2026-01-01T00:00:00.000Z",
  expires_at: "2026-01-01T01:00:00.000Z",
});

console.log(JSON.stringify({ envelope, attestation }, null, 2));
