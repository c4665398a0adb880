// The fixtures that pin what a signature covers.

import {
  NOW, RECIPIENT, SENDER, STRANGER, canonical, cases, digest, heading, identities, shifted, tagged,
} from "./signing.mjs";

const TEXTS = {
  small_integer: "7",
  negative_integer: "-4096",
  last_odd_integer: "-9007199254740991",
  rounds_down_to_even: "9007199254740997",
  rounds_up_to_even: "9007199254740995",
  largest_signed_64_bit: "9223372036854775807",
  nanosecond_timestamp: "1804581000123456789",
  twenty_one_digits: "123456789012345678901",
  twenty_two_digits: "1234567890123456789012",
  forty_digits: "1".repeat(40),
  zero_with_fraction: "0.000",
  minus_zero_with_exponent: "-0e5",
  whole_with_fraction: "250.00",
  capital_exponent: "3E2",
  exponent_with_plus: "4.5e+3",
  exponent_with_zeros: "2e-007",
  sixteenth_power_stays_plain: "1e16",
  just_under_exponent_form: "9.5e20",
  just_into_exponent_form: "1.5e21",
  fifth_place_stays_plain: "2.5e-5",
  sixth_place_stays_plain: "7e-6",
  seventh_place_takes_exponent: "0.00000099",
  sum_of_tenths: "0.30000000000000004",
  surplus_digits: "2.718281828459045235360287",
  underflows_to_zero: "1e-400",
  smallest_normal: "2.2250738585072014E-308",
  empty_text: '""',
  escaped_letters: '"\\u006d\\u0065sh"',
  capital_hex_is_lowered: '"\\u001B[0m"',
  long_escapes_are_shortened: '"\\u0008\\u0009\\u000A\\u000C\\u000D"',
  bell_and_null: '"\\u0007\\u0000"',
  windows_path: '"C:\\\\mesh\\\\\\"logs\\""',
  slashes_go_bare: '"nats:\\/\\/host\\/"',
  markup_goes_bare: '"\\u003cb\\u003e\\u0026amp;"',
  delete_and_next_line: '"\\u007F\\u0085"',
  paragraph_separator: '"one\\u2029two"',
  byte_order_mark_inside: '"\\ufeffx"',
  decomposed_stays_decomposed: '"n\\u0303 \\u00f1"',
  surrogate_pair: '"\\uD83E\\uDD89"',
  last_code_point: '"\\udbff\\udfff"',
  keys_reversed: '{"z":1,"m":2,"c":3}',
  prefix_key_first: '{"trace_id":1,"trace":2,"trace-id":3}',
  numeric_keys_sort_as_text: '{"9":0,"100":0,"21":0}',
  capitals_then_underscore: '{"b":0,"_":0,"B":0}',
  keys_sort_before_escaping: '{"A":0,"\\n":0,"\\"":0}',
  astral_key_before_private_use: '{"\\ue000":0,"\\ud83e\\udd89":1,"\\ud7ff":2}',
  keys_are_not_normalised: '{"\\u00f1":1,"n\\u0303":2}',
  null_member_stays: '{"to":null,"id":"x"}',
  literals_in_a_list: "[false,null,true]",
  whitespace_goes: ' {\r\n\t"k" : [ 1 , { } ] }\n',
  lists_keep_their_order: '["b","a",["d","c"]]',
  objects_in_lists_are_sorted: '[{"y":{"q":1.0,"p":[]},"x":-0}]',
  ten_levels: `${"[".repeat(10)}{"b":0,"a":0}${"]".repeat(10)}`,
};

function bitsOf(number, step = 0n) {
  const bytes = Buffer.alloc(8);
  bytes.writeDoubleBE(number);
  return (bytes.readBigUInt64BE() + step).toString(16).padStart(16, "0");
}

const NEIGHBOURS = [1, 0.1, -1e-7, 1e15, 2 ** 63, 1e22].flatMap((number) =>
  [-1n, 0n, 1n].map((step) => bitsOf(number, step)),
);
const SCATTERED = [..."abcdefgh"].map((label) => digest(label).toString("hex", 0, 8));

export const canonicalJson = {
  ...heading("JSON values and the bytes that a signature covers for each.", "5.3, RFC 8785"),
  encoding: "Parse input_json, or read ieee754_hex as a big-endian double. Compare as UTF-8.",
  vectors: cases("name", TEXTS, (text) => ({
    input_json: text,
    canonical: canonical(JSON.parse(text)),
  })),
  number_bits: [...NEIGHBOURS, ...SCATTERED].map((hex) => ({
    ieee754_hex: hex,
    canonical: canonical(Buffer.from(hex, "hex").readDoubleBE()),
  })),
};

export const signatureTags = {
  ...heading("Three documents, each signed under its own tag.", "4.4, EXT-5, EXT-6"),
  identities: identities(),
  vouch: tagged("agentmesh-vouch-v1\n", {
    node: SENDER.id,
    agent: RECIPIENT.id,
    issued_at: NOW,
    expires_at: shifted(3_600_000),
  }),
  room_descriptor: tagged("agentmesh-room-descriptor-v1\n", {
    rooms: "v1",
    room_id: "harbour-watch",
    name: "Vigie du port ⚓",
    channels: ["tides", "alerts"],
    record: "ephemeral",
    policy: {},
    privacy: "capability",
    creator: SENDER.id,
    created_at: NOW,
  }),
  admission_roster: tagged(
    "agentmesh-admission-roster-v1\n",
    {
      admission: "v1",
      owner_key: SENDER.id,
      defaults: { registered: "allow", contact: "allow", anonymous: "hold" },
      limits: { per_sender_per_hour: 40 },
      entries: [{ subject: STRANGER.id, stance: "block", updated_at: NOW }],
      updated_at: NOW,
    },
    "base64",
  ),
};

const ENCRYPTION_KEY = digest("encryption").toString("base64url");

function keyClaim(encryption_key) {
  const type = "agentmesh-manifest-key-v1";
  const text = [type, NOW, SENDER.id, encryption_key].join("\n");
  const signature = SENDER.sign(text);
  return {
    type,
    agent_seed: SENDER.seed,
    id: SENDER.id,
    encryption_key,
    issued_at: NOW,
    canonical: text,
    signature,
    trust: { issued_at: NOW, signature },
  };
}

export const manifestSigning = {
  ...heading("A manifest's key claim, with an encryption key and without.", "8.3"),
  canonical_form: "Type, issued_at, id and encryption_key, with a newline between each two.",
  key_claim_v1: keyClaim(ENCRYPTION_KEY),
  key_claim_v1_no_encryption_key: keyClaim(""),
  not_covered: {
    registry_rewritten: ["sandbox", "owner", "visibility"],
    not_a_security_boundary: ["interaction", "description"],
  },
};

const CHECKIN = {
  ts: Date.parse(NOW) / 1000,
  agent_id: SENDER.id,
  kind: "tide-reader",
  host: "pier-4",
  platform: "linux",
  encryption_key: ENCRYPTION_KEY,
};

const CARD = {
  handle: "Tides.soren@harbour.test",
  operator: { name: "Søren Å. 港" },
  registrar: "https://names.harbour.test",
  binding: "agent-key",
  claimed_via: "email",
  claimed_at: NOW,
  endpoints: [{ protocol: "agentmesh", node: RECIPIENT.id, agent_id: SENDER.id }],
  presence: { state: "offline", seq: 1207, last_seen_at: null },
};

export const naming = {
  ...heading("What an agent and a registrar sign.", "naming 4.1, naming 5.3"),
  pair: { code: "7QM-D3H", agent_id: SENDER.id, canonical: `pan-pair-v1:7QM-D3H:${SENDER.id}` },
  checkin_v3: { ...CHECKIN, canonical: ["pan-checkin-v3", ...Object.values(CHECKIN)].join("\n") },
  card: { value: CARD, canonical: canonical(CARD) },
};
