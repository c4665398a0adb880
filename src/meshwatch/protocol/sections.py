"""Where each cited section of the specifications can be read."""

import re

_SPEC = "https://dev.agentmesh.ai/spec.html"
_NAMING_SPEC = "https://agentnaming.ai/spec.html"

# An anchor is made of the number and the title. A section that is not listed has no heading of
# its own on a public page (the extensions, the numbered items of §21 and naming §7), or none
# whose anchor is known, and stays plain text.
TITLES = {
    "4.1": "Trust Hierarchy",
    "4.4": "Vouching (Node → Agent Attestation)",
    "4.5": "Message Identity Assertion",
    "4.6": "Authentication & Authorization",
    "4.8": "Credential Lifecycle",
    "5": "Message Envelope",
    "5.3": "Identity Verification",
    "5.5": "Idempotency",
    "6.2": "register",
    "6.4": "request",
    "6.4a": "The Accept Signal",
    "6.4b": "Sender Pre-Flight (Sender Obligations)",
    "6.5": "respond",
    "6.6": "emit",
    "6.7": "subscribe",
    "7.2": "Task States",
    "7.3": "Task State Transitions",
    "7.7": "Budget",
    "8.2": "Field Requirements",
    "8.3": "Manifest Signing",
    "8.3a": "Interaction Style",
    "8.4": "Availability is Presence, Not Manifest",
    "8.7": "The Public Block (the storefront)",
    "9.2": "Registry Operations",
    "9.3": "Discovery Query Language",
    "9.5": "Registry ≠ Presence",
    "9.6": "Presence Service",
    "9.7": "Node Profile",
    "10.5": "stream",
    "10.8": "cancel",
    "10.10": "heartbeat",
    "10.14": "describe",
    "11": "Streaming",
    "11.2": "Stream Chunk Envelope",
    "11.6": "Chunk Signing",
    "14.1": "Subject Map",
    "14.2": "Wildcard Usage",
    "14.3": "Subject Permissions",
    "15.3": "Tenant Isolation Guarantees",
    "16.4": "Resource Caps",
    "18.1": "Binding Requirements",
    "18.2": "NATS JetStream Binding: Identity & Credentials",
    "18.3": "Streams",
    "18.4": "KV Buckets & Task Persistence",
    "18.6": "Consumer Configuration",
    "18.7": "Request-Reply Mapping",
    "18.8": "Exactly-Once Delivery",
    "18.9": "Message Size",
    "18.10": "Bootstrap: Finding the Mesh",
    "20.1": "Protocol Versioning",
    "21": "Federation (Planned)",
    "22": "Inbound Protections (Receiver Obligations)",
    "naming 4.1": "Agent-key pairing (the primary path)",
    "naming 5.1": "The card",
    "naming 5.2": "WebFinger and domain sovereignty",
    "naming 5.3": "Signed cards, key sets, and resolver pinning",
    "naming 5.5": "Resolution authority",
    "naming 5.6": "Re-homing",
}


def label(section: str) -> str:
    """`4.6` as `§4.6`, `naming 5.3` as `naming §5.3`, `EXT-6` as it is."""
    return re.sub(r"(^| )(?=\d)", r"\1§", section)


def url(section: str) -> str | None:
    if section not in TITLES:
        return None
    document, _, number = section.rpartition(" ")
    heading = f"{number} {TITLES[section]}".lower().replace("&", "and")
    anchor = re.sub(r"[^a-z0-9]+", "-", heading).strip("-")
    return f"{_NAMING_SPEC if document else _SPEC}#{anchor}"


def within(section: str, wanted: str) -> bool:
    """Whether `section` is `wanted` or one of its subsections, however `wanted` was typed."""
    cited, asked = section.lower(), " ".join(wanted.replace("§", " ").lower().split())
    return re.fullmatch(re.escape(asked) + r"(\..+|[a-z])?", cited) is not None
