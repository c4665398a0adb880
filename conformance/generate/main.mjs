// Writes the fixture files: node conformance/generate/main.mjs [FOLDER]
// This is a second implementation of the rules. It shares nothing with the Python code.
// To add a case, add its input in this folder and run this again. A test fails if the files differ
// from what it writes.
//
// The files are pure ASCII. A test in any language can load them, given these rules:
// - Every number is a double, so an integer beyond 2^53 rounds before it is signed.
// - Lengths count UTF-16 code units.
// - A signature covers `signed_bytes_prefix` and then `canonical`. It is unpadded base64url, except
//   the roster's, which is padded standard base64.
// - Each `then` step of the eviction case starts from the state just after the eviction.
// - `payload_shape_cases` take their provenance from the first of `frame_cases`.
// - cancel.json lists the current specification's eight reasons. The public file has the first six.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { a2aBinding } from "./a2a.mjs";
import { canonicalJson, manifestSigning, naming, signatureTags } from "./bytes.mjs";
import { delegation, onBehalfOf } from "./identity.mjs";
import { inboundProtections } from "./inbound.mjs";
import { allowance, budget } from "./money.mjs";
import { acceptSignal, cancel, senderPreflight } from "./requests.mjs";

const FILES = {
  "canonical-json": canonicalJson,
  "signature-tags": signatureTags,
  "manifest-signing": manifestSigning,
  naming,
  "inbound-protections": inboundProtections,
  "sender-preflight": senderPreflight,
  "accept-signal": acceptSignal,
  budget,
  allowance,
  cancel,
  "a2a-binding": a2aBinding,
  delegation,
  "on-behalf-of": onBehalfOf,
};

// Pure ASCII, so that no editor or checkout can normalise an invisible character away.
const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;

const folder = process.argv[2] ?? fileURLToPath(new URL("..", import.meta.url));
for (const [name, content] of Object.entries(FILES)) {
  const text = JSON.stringify(content, null, 2).replace(/[^\n -~]/g, escaped);
  writeFileSync(join(folder, `${name}.json`), `${text}\n`);
}
