// A requester's budget (§7.7) and an owner's allowance (EXT-8).

import {
  ENVELOPE_TAG, NOW, RECIPIENT, SENDER,
  cases, envelope, heading, identities, shifted, signed, tagged, uuid,
} from "./signing.mjs";

const SKEW = 300_000;
const SECOND = 1000;
const ALLOWANCE_TAG = "agentmesh-allowance-v1\n";

const kroner = (amount_micro) => ({ amount_micro, currency: "NOK" });
const block = (revision, micro, deadline) => ({
  revision,
  ...(micro !== null && { cost_ceiling: kroner(micro) }),
  ...(deadline && { deadline }),
});

const INVALID_BLOCKS = {
  limits_nothing: { revision: 4 },
  no_revision: { cost_ceiling: kroner(10) },
  revision_as_text: block("0", 10),
  revision_true: block(true, 10),
  revision_below_zero: block(-2, 10),
  half_a_micro_unit: block(0, 0.5),
  debt: block(0, -10),
  amount_true: block(0, true),
  currency_as_a_sign: { revision: 0, cost_ceiling: { amount_micro: 10, currency: "€" } },
  deadline_without_a_zone: block(0, null, "2027-03-09T09:00:00"),
  deadline_without_a_time: block(0, null, "2027-03-10"),
  null_ceiling: { ...block(0, null, NOW), cost_ceiling: null },
};

const revisions = (...applied_in_order) => ({
  applied_in_order,
  expect_current: applied_in_order.reduce((held, next) =>
    next.revision > held.revision ? next : held,
  ),
});

const timed = (deadline, late) => ({
  deadline,
  now: shifted(late),
  past: Date.parse(shifted(late)) - Date.parse(deadline) - SKEW >= SECOND,
});

const INSUFFICIENT = {
  error_code: "BUDGET_INSUFFICIENT",
  details: { estimate: kroner(7_250_000) },
};

export const budget = {
  ...heading("A requester's limits on cost and time.", "7.7"),
  identities: identities(),
  block: {
    valid: [
      block(0, 1, NOW),
      block(12, 0),
      block(1, Number.MAX_SAFE_INTEGER),
      block(0, null, "2027-03-09T18:15:00+09:00"),
    ],
    invalid: cases("case", INVALID_BLOCKS, (invalid) => ({ block: invalid })),
  },
  envelope: tagged(
    ENVELOPE_TAG,
    envelope(41, {
      to: RECIPIENT.id,
      budget: block(0, 3_500_000, shifted(900_000)),
      payload: { offering: "survey", input: { depth: 12.5 } },
    }),
  ),
  revisions: {
    ordering_case: revisions(block(0, 100), block(10, 400), block(9, 900), block(10, 700)),
    absolute_case: revisions(block(0, 100, NOW), block(1, null, shifted(60_000))),
  },
  refusals: {
    budget_insufficient: INSUFFICIENT,
    deadline_unmeetable: {
      error_code: "DEADLINE_UNMEETABLE",
      details: { earliest_completion: shifted(7_200_000) },
    },
    budget_exhausted_pause: {
      error_code: "BUDGET_EXHAUSTED",
      status: "input_required",
      details: { spent: kroner(3_400_000), estimate_to_finish: kroner(800_000) },
    },
    deadline_exceeded_marker: { error_code: "DEADLINE_EXCEEDED" },
  },
  deadline: {
    skew_tolerance_ms: SKEW,
    granularity_ms: SECOND,
    cases: [
      ...[-60_000, 1, SKEW, SKEW + 999, SKEW + SECOND].map((late) => timed(NOW, late)),
      ...[SKEW, SKEW + SECOND].map((late) => timed("2027-03-09T17:30:00+09:00", late)),
    ],
  },
};

const ALLOWANCE = {
  v: 1,
  owner_key: SENDER.id,
  agent: RECIPIENT.id,
  cost_model: { currency: "NOK", per_1k_tokens_micro: 12_400 },
  ceilings: [{ scope: "day", amount_micro: 80_000_000 }],
  on_exhausted: "refuse",
  updated_at: NOW,
};

const owned = (changes) => signed(ALLOWANCE_TAG, { ...ALLOWANCE, ...changes });
const { cost_model, ...unmetered } = ALLOWANCE;

const VALID = {
  one_day: {},
  every_scope_narrowed: {
    on_exhausted: "ask_owner",
    ceilings: [
      { scope: "context", context_id: "spring-survey", amount_micro: 9_000_000 },
      { scope: "task", task_id: uuid(51), amount_micro: 0 },
      ...ALLOWANCE.ceilings,
    ],
  },
};

const INVALID = {
  unsigned: ALLOWANCE,
  raised_after_signing: { ...owned({}).signed, ceilings: [{ scope: "day", amount_micro: 9e9 }] },
  signed_as_an_envelope: signed(ENVELOPE_TAG, ALLOWANCE).signed,
  version_true: owned({ v: true }).signed,
  monthly_scope: owned({ ceilings: [{ scope: "month", amount_micro: 5 }] }).signed,
  amount_below_zero: owned({ ceilings: [{ scope: "day", amount_micro: -5 }] }).signed,
  fractional_rate: owned({ cost_model: { ...cost_model, per_1k_tokens_micro: 0.25 } }).signed,
  no_cost_model: signed(ALLOWANCE_TAG, unmetered).signed,
  unknown_policy: owned({ on_exhausted: "carry_on" }).signed,
};

// The last product is beyond 2^53, where arithmetic in doubles comes out one too high.
const METERED = [[0, 12_400], [1, 999], [1, 1000], [7, 12_400], [999_999_999, 9_999_001]];

const ceiling = (scope, amount_micro, spent_micro, narrowed) => ({
  scope,
  ...(narrowed && { context_id: narrowed }),
  amount_micro,
  spent_micro,
});
const SURVEY = [ceiling("context", 900, 850, "spring-survey"), ceiling("day", 5000, 1000)];

const PRECEDENCE = {
  least_left_not_least_granted: [[ceiling("task", 300, 0), ceiling("day", 5000, 4900)], 200],
  task_has_least_left: [[ceiling("day", 5000, 0), ceiling("task", 300, 20)], 200],
  spends_the_last_unit: [[ceiling("day", 5000, 4800)], 200],
  one_unit_short: [[ceiling("day", 5000, 4801)], 200],
  inside_the_named_context: [SURVEY, 200, "spring-survey"],
  in_another_context: [SURVEY, 200, "autumn-survey"],
  in_no_context: [SURVEY, 200],
};

function precedence([applicable, estimate_micro, request_context_id]) {
  const left = ({ amount_micro, spent_micro }) => amount_micro - spent_micro;
  const [binding] = applicable
    .filter(({ context_id }) => !context_id || context_id === request_context_id)
    .sort((one, other) => left(one) - left(other));
  return {
    request_context_id,
    applicable,
    estimate_micro,
    binding_scope: binding.scope,
    remaining_micro: left(binding),
    expect: estimate_micro > left(binding) ? "refuse" : "accept",
  };
}

export const allowance = {
  ...heading("An owner's limit on what their own agent spends.", "EXT-8"),
  identities: identities(),
  document: {
    signed_bytes_prefix: ALLOWANCE_TAG,
    valid: cases("case", VALID, owned),
    invalid: cases("case", INVALID, (document) => ({ document })),
  },
  metering: {
    rounding: "floor",
    cases: METERED.map(([tokens, per_1k_tokens_micro]) => ({
      tokens,
      per_1k_tokens_micro,
      cost_micro: Number((BigInt(tokens) * BigInt(per_1k_tokens_micro)) / 1000n),
    })),
  },
  precedence: { cases: cases("case", PRECEDENCE, precedence) },
  refusal: { budget_insufficient: INSUFFICIENT },
  exhaustion: {
    refuse: { on_exhausted: "refuse", expect: "The refusal above, at once." },
    ask_owner: { on_exhausted: "ask_owner", expect: "The work waits for the owner's answer." },
  },
};
