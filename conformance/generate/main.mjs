// Writes the ten fixture files: node conformance/generate/main.mjs [FOLDER]
// This is a second implementation of the rules. It shares nothing with the Python code.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { canonicalJson, manifestSigning, naming, signatureTags } from "./bytes.mjs";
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
};

// Pure ASCII, so that no editor or checkout can normalise an invisible character away.
const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;

const folder = process.argv[2] ?? fileURLToPath(new URL("..", import.meta.url));
for (const [name, content] of Object.entries(FILES)) {
  const text = JSON.stringify(content, null, 2).replace(/[^\n -~]/g, escaped);
  writeFileSync(join(folder, `${name}.json`), `${text}\n`);
}
