import pytest

from meshwatch.model.errors import InputError
from meshwatch.store import targets
from meshwatch.store.config import add_target, config_path, load_config, remove_target

COMMENTED = """\
theme = "light"  # easier on my eyes

# The real one.
[targets.prod]
urls = [
  "wss://a.invalid",
  "wss://b.invalid",
]
creds = "prod.creds"

# Keep this.
[keys]
rerun = "F5"
"""


def write(text):
    config_path().parent.mkdir(parents=True, exist_ok=True)
    config_path().write_bytes(text.encode())


def test_a_file_as_people_save_it_reads_like_a_clean_one():
    write(COMMENTED)
    clean = load_config()
    assert clean.targets["prod"] == {
        "urls": ("wss://a.invalid", "wss://b.invalid"),
        "creds": config_path().parent / "prod.creds",
    }
    messy = (
        COMMENTED.replace("creds =", "  Creds =")
        .replace('"wss://a', '" WSS://A')
        .replace(".prod]", ".Prod]")
    )
    write("\ufeff" + messy.replace("\n", "  \r\n"))
    assert load_config() == clean


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            '[targets.prod]\nurls = "wss://a.invalid"\ncred = "x"\n',
            "line 3: unknown key 'cred'; did you mean 'creds'",
        ),
        ('\n[targets.prod]\nurls = "mesh.invalid"\n', "line 3: urls.*must start with ws://"),
        ('[targets.prod]\nurls = "wss://me:hunter2@a.invalid"\n', "^(?!.*hunter2).*login"),
        ("\n\n[targets.prod\n", "line 3"),
        ('them = "dark"\n', "line 1: unknown key 'them'; did you mean 'theme'"),
        ("targets = 3\n", "must be a table"),
        ('[targets."../up"]\n', "no name for a target"),
        ("[targets.prod]\nlab_unpaced = true\n", "unknown key"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_never_overwritten(text, complaint):
    write(text)
    with pytest.raises(InputError, match=complaint):
        add_target("new", {"urls": ["ws://127.0.0.1:1"]})
    assert config_path().read_text() == text


def test_adding_and_removing_keep_the_rest_of_the_file():
    write(COMMENTED)
    add_target("eu.staging", {"urls": ["ws://127.0.0.1:1"]})
    assert list(load_config().targets) == ["prod", "eu.staging"]
    remove_target("EU.staging")
    assert config_path().read_text() == COMMENTED
    remove_target("prod")
    assert load_config().targets == {}
    assert "# Keep this.\n[keys]" in config_path().read_text()


def test_a_layout_that_cannot_be_edited_safely_is_left_alone():
    write(text := 'targets = { prod = { urls = "wss://a.invalid" } }\n')
    with pytest.raises(InputError, match="by hand"):
        remove_target("prod")
    assert config_path().read_text() == text


def test_a_named_target_and_the_lab_ignore_the_environments_addresses_and_credentials(monkeypatch):
    write(COMMENTED)
    for name, value in {
        "MESH_WS_URL": "nonsense",
        "STOREFRONT_BASE": "https://other.invalid",
        "MESH_IDENTITY_FILE": "/other",
        "AGENTMESH_SDK": "/sdk",
    }.items():
        monkeypatch.setenv(name, value)
    for target in (targets.named_target("prod", {}), targets.lab_target({}, {})):
        assert (target.api, target.identity, str(target.sdk)) == (None, None, "/sdk")


@pytest.mark.parametrize(
    ("api", "honoured"), [("http://localhost:2", True), ("https://mesh.invalid", False)]
)
def test_the_labs_settings_count_only_when_every_address_is_loopback(monkeypatch, api, honoured):
    for name, value in {
        "MESH_WS_URL": "ws://127.0.0.1:1",
        "STOREFRONT_BASE": api,
        "MESHWATCH_LAB_URL": "http://127.0.0.1:3",
        "MESHWATCH_LAB_UNPACED": "1",
    }.items():
        monkeypatch.setenv(name, value)
    target = targets.environment_target({})
    assert (target.is_lab, bool(target.lab_unpaced)) == (honoured, honoured)


def test_nothing_is_named_by_default_and_the_reference_has_its_fair_use():
    assert targets.environment_target({}).addresses == []
    assert targets.environment_target({"urls": ("ws://127.0.0.1:1",)}).daily_messages is None
    assert targets.reference_target({}).daily_messages == 10_000
