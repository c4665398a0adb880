// Delegations to places, and evidence of acting for a person.

import { createHash, createHmac } from "node:crypto";

import { canonical, envelope, ENVELOPE_TAG, NOW, RECIPIENT, SENDER } from "./signing.mjs";
import { shifted, STRANGER, tagged } from "./signing.mjs";

const PLACE = STRANGER;
const PLACE_REQUEST_TAG = "agentmesh-place-request-v1\n";
const act = { kind: "accept_quote", job: "7", price: { amount: 450, currency: "EUR" } };

const granted = tagged("agentmesh-delegation-v1\n", {
  id: "delegation-1",
  agent: SENDER.id,
  place: { id: "desk", key: PLACE.id, kind: "machine", label: "the desk" },
  scopes: ["read", "everyday"],
  always_on: false,
  issued_at: shifted(-60_000),
  expires_at: shifted(86_400_000),
});
const approval = tagged("agentmesh-approval-v1\n", {
  agent: SENDER.id,
  delegation: "delegation-1",
  act: {
    kind: act.kind,
    digest: createHash("sha256").update(canonical(act)).digest("hex"),
    summary: "Accept 4.50 EUR for job 7",
  },
  method: "passkey",
  approved_at: NOW,
  expires_at: shifted(600_000),
});
const request = { delegation: "delegation-1", ts: NOW, nonce: "once", act: { tool: "reply" } };
const direct = envelope(1, {
  to: RECIPIENT.id,
  payload: { offering: "chat", input: { text: "from the desk" } },
  meta: { delegation: granted.signed },
});

export const delegation = {
  version: 1,
  identities: {
    comment: "Test keys, derived from public words. They control nothing.",
    agent_seed: SENDER.seed,
    agent: SENDER.id,
    place_seed: PLACE.seed,
    place: PLACE.id,
  },
  delegation: granted,
  approval: { act, ...approval },
  place_request: {
    signed_bytes_prefix: PLACE_REQUEST_TAG,
    request,
    canonical: canonical(request),
    sig: PLACE.sign(PLACE_REQUEST_TAG + canonical(request)),
  },
  direct_envelope: {
    now: NOW,
    envelope: { ...direct, sig: PLACE.sign(ENVELOPE_TAG + canonical(direct)) },
  },
};

const ISSUER = "https://issuer.invalid";
const seconds = Date.parse(NOW) / 1000;
const part = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
const hmac = (text) => createHmac("sha256", SENDER.x).update(text).digest("base64url");

function evidence(name, result, { header, claims, issuer = ISSUER, sign = SENDER.sign } = {}) {
  const usual = { iss: issuer, sub: "a-person", aud: RECIPIENT.id, exp: seconds + 300 };
  const signed = `${part({ alg: "EdDSA", kid: "one", ...header })}.${part({ ...usual, ...claims })}`;
  const on_behalf_of = { kind: "token-exchange", issuer, token: `${signed}.${sign(signed)}` };
  return { name, on_behalf_of, result };
}

export const onBehalfOf = {
  version: 1,
  now: NOW,
  receiver: RECIPIENT.id,
  trusted: [{ issuer: ISSUER, keys: [{ kty: "OKP", crv: "Ed25519", kid: "one", x: SENDER.x }] }],
  cases: [
    evidence("for this receiver", "verified"),
    evidence("one of several audiences", "verified", { claims: { aud: ["x", RECIPIENT.id] } }),
    evidence("for another audience", "refused", { claims: { aud: STRANGER.id } }),
    evidence("expired", "refused", { claims: { exp: seconds - 300 } }),
    evidence("with no expiry", "refused", { claims: { exp: undefined } }),
    evidence("naming another issuer", "refused", { claims: { iss: "https://other.invalid" } }),
    evidence("signed by another key", "refused", { sign: STRANGER.sign }),
    evidence("unsigned", "refused", { header: { alg: "none" }, sign: () => "" }),
    evidence("an HMAC keyed with the public key", "refused", { header: { alg: "HS256" }, sign: hmac }),
    evidence("from an untrusted issuer", "unverifiable", { issuer: "https://other.invalid" }),
    evidence("under a key that we lack", "unverifiable", { header: { kid: "two" } }),
  ],
};
