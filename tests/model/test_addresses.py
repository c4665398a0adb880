import pytest

from meshwatch.model.addresses import reveal
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target, read_setting
from meshwatch.model.text import redact


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("ws://a.invalid/nats/", "ws://a.invalid/nats/"),
        ("WSS://A.invalid:443/", "wss://a.invalid:443"),
        ("wss://[::1]:443/mesh/v1/node-2", "wss://[::1]:443/mesh/v1/node-2"),
        ("ws://b.invalid/nats?access_token=s3cr3t", "ws://b.invalid/nats?<redacted>"),
        ("ws://c.invalid/s3cr3t/nats", "ws://c.invalid/<redacted>/nats"),
        ("ws://d.invalid/nats;key=s3cr3t", "ws://d.invalid/<redacted>"),
        ("tls://e.invalid#s3cr3t", "tls://e.invalid#<redacted>"),
    ],
)
def test_an_address_is_shown_without_its_secrets_and_used_with_them(given, shown):
    assert read_setting("urls", given, "--url") == (shown,)
    if "s3cr3t" in given:
        assert reveal(shown) == given
        assert "s3cr3t" not in redact(f"a driver said: cannot open {given}")


def test_addresses_that_differ_only_in_their_secrets_stay_two():
    given = ["wss://f.invalid/?node=1", "wss://f.invalid/?node=2"]
    assert list(map(reveal, read_setting("urls", ",".join(given), "--url"))) == given


def test_a_route_on_a_concealed_address_is_revealed_and_on_another_host_is_not():
    api = read_setting("api", "https://g.invalid/s3cr3t/", "--api")
    assert reveal(f"{api}/v1/guest") == "https://g.invalid/s3cr3t/v1/guest"
    assert "s3cr3t" not in reveal("https://other.invalid/<redacted>/v1/guest")


@pytest.mark.parametrize(
    "given",
    [
        "nats://me:s3cr3t/part@h.invalid",
        "nats://me:12/s3cr3t@h.invalid",
        "nats://me:s3cr3t#part@h.invalid",
        "nats://me:s3cr3t,part@h.invalid",
        "nats://me:part@s3cr3t@h.invalid",
        "me:s3cr3t@h.invalid",
        "nats://h.invalid:s3cr3t",
        "http://h.invalid/s3cr3t",
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(given):
    with pytest.raises(InputError) as refused:
        read_setting("urls", given, "--url")
    assert "s3cr3t" not in str(refused.value)


def test_what_is_stored_stays_under_the_name_that_the_first_release_gave_it():
    urls = read_setting("urls", "ws://i.invalid/nats/,ws://i.invalid/x?t=s3cr3t", "--url")
    assert Target(urls=urls).mesh_key == "i.invalid-3e282958"
