// Canonical JSON, nkeys and signatures, from Node's own JSON and Ed25519.

import { createHash, createPrivateKey, createPublicKey, sign } from "node:crypto";

export const ENVELOPE_TAG = "agentmesh-envelope-v1\n";
export const NOW = "2027-03-09T08:30:00.000Z";

const PKCS8_ED25519 = Buffer.from("302e020100300506032b657004220420", "hex");
const USER_KEY = [0xa0];
const USER_SEED = [0x95, 0x00];

export function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const member = (name) => `${JSON.stringify(name)}:${canonical(value[name])}`;
  return `{${Object.keys(value).sort().map(member).join(",")}}`;
}

function crc16(bytes) {
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return [crc & 0xff, crc >> 8];
}

function nkey(prefix, raw) {
  const bytes = [...prefix, ...raw];
  const bits = [...bytes, ...crc16(bytes)].map((byte) => byte.toString(2).padStart(8, "0"));
  const letter = (five) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[parseInt(five.padEnd(5, "0"), 2)];
  return bits.join("").match(/.{1,5}/g).map(letter).join("");
}

export const digest = (label) => createHash("sha256").update(`meshwatch fixture ${label}`).digest();

function identity(label) {
  const secret = digest(label);
  const der = Buffer.concat([PKCS8_ED25519, secret]);
  const key = createPrivateKey({ key: der, format: "der", type: "pkcs8" });
  const raw = Buffer.from(createPublicKey(key).export({ format: "jwk" }).x, "base64url");
  return {
    seed: nkey(USER_SEED, secret),
    id: nkey(USER_KEY, raw),
    x: raw.toString("base64url"),
    sign: (text, spelling = "base64url") => sign(null, Buffer.from(text), key).toString(spelling),
  };
}

export const [SENDER, RECIPIENT, STRANGER] = ["sender", "recipient", "stranger"].map(identity);

export const identities = (signer = "sender", other = "recipient") => ({
  comment: "Test keys, derived from public words. They control nothing.",
  sender_seed: SENDER.seed,
  [signer]: SENDER.id,
  [other]: RECIPIENT.id,
});

export function signed(tag, document, spelling) {
  const text = canonical(document);
  return { canonical: text, signed: { ...document, sig: SENDER.sign(tag + text, spelling) } };
}

export const tagged = (tag, ...rest) => ({ signed_bytes_prefix: tag, ...signed(tag, ...rest) });

export const uuid = (number) => `01a4c2e0-5b00-7000-9000-${String(number).padStart(12, "0")}`;

export const shifted = (milliseconds) => new Date(Date.parse(NOW) + milliseconds).toISOString();

export const TRACE = {
  trace_id: digest("trace").toString("hex", 0, 16),
  span_id: digest("span").toString("hex", 0, 8),
};

export const envelope = (number, members) => ({
  v: "0.3.0",
  id: uuid(number),
  type: "request",
  ts: NOW,
  from: SENDER.id,
  trace: TRACE,
  ...members,
});

export const heading = (comment, spec) => ({ comment, version: 1, spec });

// A list of cases from {label: input}, each with its label under `member`.
export const cases = (member, inputs, build) =>
  Object.entries(inputs).map(([label, input]) => ({ [member]: label, ...build(input) }));
