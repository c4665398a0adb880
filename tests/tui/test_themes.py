import pytest
from textual.color import Color

from meshwatch.model.errors import InputError
from meshwatch.store import places
from meshwatch.tui.themes import TONES, Themes
from tests.tui.support import viewing


def write_theme(content):
    path = places.config_dir() / "themes" / "Mine.toml"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)


def contrast(*colours):
    def luminance(colour):
        linear = [
            it / 12.92 if it <= 0.04045 else ((it + 0.055) / 1.055) ** 2.4
            for it in Color.parse(colour).normalized
        ]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    return max(map(luminance, colours)) / min(map(luminance, colours))


@pytest.mark.parametrize("name", ["dark", "light", "high-contrast", "colour-blind-safe"])
def test_every_shipped_tone_is_legible_on_every_ground(name):
    colours = Themes().all[name].values
    for tone in ("foreground", *TONES):
        for ground in ("background", "surface", "cursor"):
            assert contrast(colours[tone], colours[ground]) >= 4.5, (tone, ground)


def test_a_theme_of_ones_own_needs_only_what_differs():
    write_theme(b'\xef\xbb\xbfDark = false \r\n Pass = " #0000FF "\r\n')
    themes = Themes(" MINE")
    assert themes.all[themes.first].values == themes.all["light"].values | {"pass": "#0000FF"}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'\npas = "red"', "line 2: unknown key 'pas'; did you mean 'pass'"),
        (b'fail = "#12"', "line 1: fail is '#12'"),
        (b"fail = 7", "fail is '7'"),
        (b'dark = "yes"', "true or false"),
        (b"fail = ", "not TOML"),
    ],
)
def test_a_broken_theme_is_named(content, problem):
    write_theme(content)
    with pytest.raises(InputError, match=f"Mine.toml.*{problem}"):
        Themes()


async def test_the_palettes_choice_is_remembered_until_the_config_names_another():
    async with viewing() as at:
        await at.press("ctrl+p", *"li", "enter")
        await at.until(lambda: Themes().first == "light")
        assert at.app.theme == "light"
    assert not places.config_dir().exists()
    assert Themes("dark").first == "dark"
    assert Themes(None, "high-contrast").first == "high-contrast"
    (places.data_dir() / "view.json").write_text("{")
    assert Themes().first == "dark"


async def test_no_color_leaves_no_colour(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with viewing() as at:
        at.watch.finish("c01")
        await at.sees("✓ c01")
        styles = [it.style for strip in at.app.screen._compositor.render_strips() for it in strip]
        colours = [colour for it in styles if it for colour in (it.color, it.bgcolor) if colour]
        assert all(colour.is_default for colour in colours)
        assert "c01" in at.cursor
