import json
from contextlib import AsyncExitStack

import pytest

from meshwatch.agent import resolver
from meshwatch.agent.pins import Pins
from meshwatch.agent.resolver import Resolver, UnknownHandle, Unresolved
from meshwatch.checks.peering.authorities import NamingAuthority, forged
from meshwatch.protocol import naming
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.http import Http
from meshwatch.wire.serving import serve
from meshwatch.wire.tap import NoTap

HANDLE = "coder.ana@people.invalid"
AGENT = KeyPair.generate().public


@pytest.fixture
async def http():
    client = Http(NoTap())
    yield client
    await client.close()


@pytest.fixture
async def authorities():
    """An anchor domain that knows nobody, then five registrars."""
    async with AsyncExitStack() as stack:
        started = [NamingAuthority() for _ in range(6)]
        for authority in started:
            authority.url = await stack.enter_async_context(serve(authority.routes()))
        yield started


async def test_three_referrals_are_followed_and_no_more(http, authorities):
    domain, *chain, last = authorities
    for here, there in zip(chain, [*chain[1:], last], strict=True):
        here.answers[HANDLE] = here.referral(HANDLE, there.url)
    last.answers[HANDLE] = last.card(HANDLE, AGENT)

    found = await Resolver(http, chain[1].url, Pins(), domain.url).resolve(HANDLE)
    assert (found.agent_id, found.origin) == (AGENT, last.url)
    with pytest.raises(Unresolved, match="more than 3 times"):
        await Resolver(http, chain[0].url, Pins(), domain.url).resolve(HANDLE)


async def test_a_sound_card_for_another_handle_is_discarded(http, authorities):
    domain, registrar, *_ = authorities
    registrar.answers[HANDLE] = registrar.card(f"not-{HANDLE}", AGENT)
    with pytest.raises(Unresolved, match="another handle"):
        await Resolver(http, registrar.url, Pins(), domain.url).resolve(HANDLE)


async def test_a_bad_card_at_the_domain_is_final(http, authorities):
    domain, registrar, *_ = authorities
    domain.answers[HANDLE] = forged(domain.card(HANDLE, AGENT), "card")
    registrar.answers[HANDLE] = registrar.card(HANDLE, AGENT)
    with pytest.raises(Unresolved, match="does not verify"):
        await Resolver(http, registrar.url, Pins(), domain.url).resolve(HANDLE)
    assert not registrar.served


async def test_a_changed_signing_key_is_refused_and_the_pin_kept(http, authorities, tmp_path):
    domain, registrar, successor, *_ = authorities
    arguments = ["diag", "resolve", HANDLE, "--json", "--anchor-webfinger", domain.url]
    variables = {"PAN_REGISTRAR": registrar.url, "MESH_ADAPTER_STATE": str(tmp_path / "state")}
    results = []
    for key in (registrar.key, successor.key, successor.key, registrar.key):
        registrar.key, registrar.published = key, [key.public]
        registrar.answers[HANDLE] = registrar.card(HANDLE, AGENT)
        results.append(json.loads((await resolver.run(arguments, variables, http)).stdout))
    assert [result["resolved"] for result in results] == [True, False, False, True]
    assert f"signing key for {registrar.url} changed" in results[1]["error"]


async def test_the_text_form_marks_success_and_refusal(http, authorities):
    domain, registrar, *_ = authorities
    arguments = ["diag", "resolve", HANDLE, "--anchor-webfinger", domain.url]
    refused = await resolver.run(arguments, {"PAN_REGISTRAR": registrar.url}, http)
    registrar.answers[HANDLE] = registrar.card(HANDLE, AGENT)
    resolved = await resolver.run(arguments, {"PAN_REGISTRAR": registrar.url}, http)
    assert (refused.code, resolved.code) == (1, 0)
    assert refused.stdout.startswith(f"✗ {HANDLE} did not resolve")
    assert resolved.stdout.startswith(f"✓ {HANDLE} is {AGENT}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage: diag resolve"),
        (["diag", "ping", HANDLE], "usage: diag resolve"),
        (["diag", "resolve", "nobody"], "not a handle"),
        (["diag", "resolve", HANDLE], "PAN_REGISTRAR"),
    ],
)
def test_bad_usage_is_explained(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("PAN_REGISTRAR", raising=False)
    assert resolver.main(arguments) == 2
    assert message in capsys.readouterr().err


async def test_one_registrar_alone_is_asked_for_an_agent_key(http, authorities):
    _, registrar, other, *_ = authorities
    card = naming.card(HANDLE, AGENT, "https://its-public-name.invalid", "Ana")
    registrar.answers[HANDLE] = naming.sign_answer("card", card, registrar.key)
    assert await resolver.agent_key_at(http, registrar.url, HANDLE) == AGENT

    registrar.answers[HANDLE] = forged(registrar.answers[HANDLE], "card")
    with pytest.raises(Unresolved, match="does not verify"):
        await resolver.agent_key_at(http, registrar.url, HANDLE)

    registrar.answers[HANDLE] = registrar.referral(HANDLE, other.url)
    other.answers[HANDLE] = other.card(HANDLE, AGENT)
    with pytest.raises(UnknownHandle, match=f"moved to the registrar {other.url}"):
        await resolver.agent_key_at(http, registrar.url, HANDLE)
    assert not other.served


@pytest.mark.parametrize(
    "url",
    [
        *("http://registrar.test", "https://ana@registrar.test", "https://", "https://[", ""),
        *("https://registrar", "https://registrar.internal.", "https://registrar.local"),
        *("https://192.0.2.1", "https://[2001:db8::1]", "https://[::ffff:192.0.2.1]"),
        *("https://3221225985", "https://0300.0.2.1", "https://localhost"),
    ],
)
def test_a_third_party_may_name_only_public_https(url):
    assert resolver.may_follow("https://registrar.test/naming", loopback=False)
    assert not resolver.may_follow(url, loopback=False)


def test_pins_survive_an_editor(tmp_path):
    (tmp_path / "pins.txt").write_bytes(b"\xef\xbb\xbfa  ONE \r\n\r\nb TWO")
    assert [Pins(tmp_path).pin(subject, "NEW") for subject in "abc"] == ["ONE", "TWO", "NEW"]
    assert [Pins(tmp_path).pin(subject, "NEWER") for subject in "bc"] == ["TWO", "NEW"]
