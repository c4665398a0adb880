// The life of a request: before it is sent, when it is admitted, and when it is cancelled.

import { DEFAULT_CAP } from "./inbound.mjs";
import {
  ENVELOPE_TAG, RECIPIENT, TRACE, cases, digest, envelope, heading, identities, tagged, uuid,
} from "./signing.mjs";

const decision = (fits, error_code, more) =>
  fits
    ? { verdict: "publish" }
    : { verdict: "refuse_local", error_code, retryable: false, ...more };

const TEXTS = {
  fills_the_declared_cap: [280, 280],
  one_over_the_declared_cap: [280, 281],
  fills_the_default: [null, DEFAULT_CAP],
  one_over_the_default: [null, DEFAULT_CAP + 1],
  a_declared_cap_may_exceed_the_default: [70_000, 70_000],
  accents_count_once: [5, "marée"],
  an_owl_counts_twice: [4, "hé🦉"],
  an_owl_tips_it_over: [3, "hé🦉"],
};

const SIZES = {
  one_under: [8192, 8191],
  exactly_full: [8192, 8192],
  one_over: [8192, 8193],
};

const TYPES = {
  the_only_type: [["text/csv"], ["text/csv"]],
  one_of_several: [["text/csv", "image/svg+xml"], ["application/pdf", "image/svg+xml"]],
  same_family_only: [["text/csv"], ["text/html"]],
  nothing_shared: [["audio/ogg"], ["text/csv", "application/json"]],
};

export const senderPreflight = {
  ...heading("What a sender refuses before it publishes.", "6.4b"),
  identities: identities(),
  sender_text: {
    comment: "A case with no text stands for any text of that length.",
    default_max_inbound_chars: DEFAULT_CAP,
    cases: cases("id", TEXTS, ([declared_cap, text]) => {
      const length = text.length ?? text;
      return {
        declared_cap,
        ...(typeof text === "string" && { text }),
        text_utf16_len: length,
        ...decision(length <= (declared_cap ?? DEFAULT_CAP), "CONTEXT_TOO_LARGE"),
      };
    }),
  },
  envelope_size: {
    cases: cases("id", SIZES, ([most, size]) => ({
      max_payload_bytes: most,
      envelope_bytes: size,
      ...decision(size <= most, "CONTEXT_TOO_LARGE", { details_limit: "transport_max_payload" }),
    })),
  },
  content_type: {
    cases: cases("id", TYPES, ([produced, wanted]) => ({
      skill_output_modes: produced,
      accepted_output: wanted,
      ...decision(wanted.some((type) => produced.includes(type)), "CONTENT_TYPE_NOT_SUPPORTED"),
    })),
  },
  mirror: { same_code: true, same_retryable: true, nothing_published_on_refusal: true },
};

const SCENES = {
  admitted_live: ["A running agent admits the request.", true, "The accept."],
  work_fails_after_accept: ["It is admitted, and its handler throws.", true, "The accept."],
  budget_refused_at_admission: [
    "The budget is too small or too short.",
    false,
    "BUDGET_INSUFFICIENT or DEADLINE_UNMEETABLE.",
  ],
  oversize_refused: ["Its text is over the cap.", false, "CONTEXT_TOO_LARGE."],
  stale_or_misaddressed: ["It is old, or meant for another agent.", false, "None."],
  attended_inbox: ["A node keeps it for a person to read.", false, "The queued acknowledgement."],
};

const ACCEPT = envelope(22, {
  type: "respond",
  to: RECIPIENT.id,
  in_reply_to: uuid(21),
  trace: {
    trace_id: TRACE.trace_id,
    parent_span_id: TRACE.span_id,
    span_id: digest("accept").toString("hex", 0, 8),
  },
  payload: { status: "accepted" },
});

export const acceptSignal = {
  ...heading("The signal that a handler is about to run, and when none is sent.", "6.4a"),
  identities: identities("responder", "requester"),
  accept: {
    required: {
      type: "respond",
      payload_status: "accepted",
      terminal: false,
      emitted_before_handler: true,
    },
    envelope: tagged(ENVELOPE_TAG, ACCEPT),
  },
  ordering: {
    cases: cases("id", SCENES, ([scenario, accept_sent, first_reply]) => ({
      scenario,
      accept_sent,
      first_reply,
    })),
  },
  queued_ack: { shape: { queued: true, inbox_id: uuid(23), text: "Held until the next watch." } },
};

const task_id = uuid(31);
const request = (members) => ({ offering: "task.cancel", input: { task_id, ...members } });

const FORWARDED = {
  bare_reason: { reason: "policy" },
  note_with_a_colon: { reason: "superseded", note: "see: the noon forecast" },
  third_hop: { reason: "upstream_cancelled", note: "upstream_cancelled: budget_exhausted" },
  qualifier_stays_behind: { reason: "dependency_failed", dependency: "Tide gauge" },
};

const INVALID = {
  no_reason: { note: "just stop" },
  empty_reason: { reason: "" },
  one_l_in_cancelled: { reason: "upstream_canceled" },
  reason_in_capitals: { reason: "POLICY" },
  reason_in_a_list: { reason: ["policy"] },
  null_note: { reason: "policy", note: null },
  need_not_named: { reason: "needs_not_furnished" },
  need_of_no_known_kind: { reason: "needs_not_furnished", unmet_need: "weather:calm" },
  need_with_another_reason: { reason: "policy", unmet_need: "file:text/csv" },
  dependency_with_another_reason: { reason: "superseded", dependency: "Tide gauge" },
};

export const cancel = {
  ...heading("Cancelling a task, and passing that on to a delegate.", "10.8, 7.3"),
  identities: identities(),
  reasons: {
    enum: [
      "user_requested", "superseded", "deadline_exceeded", "budget_exhausted",
      "upstream_cancelled", "policy", "needs_not_furnished", "dependency_failed",
    ],
  },
  shapes: {
    cancel_request_payload: request({ reason: "policy", note: "the harbour is closed" }),
    cancel_request_payload_no_note: request({ reason: "deadline_exceeded" }),
    canceled_update_payload: { status: "canceled", reason: "user_requested", note: "wrong port" },
    canceled_update_payload_no_note: { status: "canceled", reason: "superseded" },
    canceled_update_payload_unmet_need: {
      status: "canceled",
      reason: "needs_not_furnished",
      unmet_need: "file:text/csv",
    },
  },
  propagation: {
    cases: cases("case", FORWARDED, (original) => ({
      original,
      forwarded: {
        reason: "upstream_cancelled",
        note: [original.reason, original.note].filter(Boolean).join(": "),
      },
    })),
  },
  invalid: { cases: cases("case", INVALID, (members) => ({ input: { task_id, ...members } })) },
  envelope: tagged(
    ENVELOPE_TAG,
    envelope(32, {
      to: RECIPIENT.id,
      payload: request({ reason: "budget_exhausted", note: "trop cher — 4 €" }),
    }),
  ),
  transitions: {
    cancelable_from: ["submitted", "working", "input_required", "auth_required"],
    not_cancelable_from: ["completed", "failed", "canceled", "rejected"],
  },
};
