import pytest

from meshwatch.model.errors import InputError
from meshwatch.store.config import config_path, load_config
from meshwatch.tui.keys import Keymap
from tests.tui.support import viewing


def keymap(*lines):
    config_path().parent.mkdir(parents=True)
    config_path().write_text("\n".join(["[keys]", *lines]))
    return Keymap(load_config())


async def test_a_remapped_key_works_and_shows_in_the_hints_and_the_help():
    keys = keymap('Rerun = " F5, t "', 'rerun-all = "p"', 'pause = ","', 'help = "F1"')
    async with viewing(keys=keys, size=(80, 50)) as at:
        assert "f5 rerun" in at.text
        await at.press("r", "f5", "t", "p", "comma", "f1")
        assert at.watch.orders == [*[("rerun", "c01")] * 2, ("rerun_all",), ("pause", True)]
        await at.sees("f5 t             Rerun this check")


async def test_a_config_keeps_a_key_that_a_newer_action_has_by_default():
    async with viewing(keys=keymap('rerun = "b"', 'pause = "F"')) as at:
        await at.press("b", "F", "ctrl+p", *"tree by", "enter")
        assert at.watch.orders == [("rerun", "c01"), ("pause", True)]
        await at.sees("kept")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('rerum = "t"', "unknown action 'rerum'; did you mean 'rerun'?"),
        ('rerun = "ctl+t"', "unknown key 'ctl+t'; did you mean 'ctrl+t'?"),
        ('rerun = "p"', "'p' is bound to both rerun and pause"),
        ('rerun = ""', "'' names no key"),
    ],
)
def test_a_bad_binding_is_named_with_its_line(line, problem):
    with pytest.raises(InputError) as refusal:
        keymap('quit = "Q"', line)
    assert str(refusal.value).endswith(f"config.toml, line 3: {problem}")
