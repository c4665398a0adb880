"""In pipe mode the adapter gives each message to a fresh process on its standard input, answers
with what that prints, and queues nothing. A blocked sender's message starts no process.

Upstream compares the two processes only if the second reply names one, and tries no refused sender.
Here the command itself writes down what each process read. Upstream also leaves the adapter
registered, and a copy of the credential on disk.
"""

import shlex
from pathlib import Path

from meshwatch.agent.client import Client, Conversation
from meshwatch.checks import adapters, needs
from meshwatch.checks.adapters import AdapterUnderTest, adapter_under_test, mentioning
from meshwatch.checks.check import Footprint, check
from meshwatch.checks.context import Context
from meshwatch.model.result import UnderTest
from meshwatch.protocol.jsontext import dig

FIRST, SECOND, BLOCKED = "c12-first-message", "c12-second-message", "c12-blocked-message"
STAMP = "the command read:"
SCRIPT = f"""message=$(cat)
printf '%s\\n' "$message" >> {{folder}}/read-by-$$
printf '{STAMP} %s' "$message"
"""


@check(
    "c12",
    "Pipe mode runs the command",
    sections=["6.4"],
    under_test=UnderTest.ADAPTER,
    needs=[*needs.MESH, adapters.ADAPTER],
    footprint=Footprint.METERED,
    every=300,
    costs=adapters.COSTS,
    keys=3,
    deadline=adapters.DEADLINE,
    leaves=adapters.LEAVES,
)
async def pipe_mode(ctx: Context) -> str:
    friend = await ctx.client("senders")
    foe = Client(friend.link, ctx.identity(), ctx.dialect)
    talk, foes_talk = await friend.converse(), await foe.converse()
    async with adapter_under_test(ctx) as adapter:
        script = adapter.folder / "command.sh"
        script.write_text(SCRIPT.format(folder=shlex.quote(str(adapter.folder))))
        await adapter.start("--cmd", shlex.join(["sh", str(script)]))
        adapter.expect_mode("pipe")
        await adapter.set_stance("allow", friend)
        await adapter.set_stance("allow", foe)
        await adapter.set_stance("block", foe)

        await expect_piped(ctx, adapter, talk, FIRST)
        unwanted = adapter.chat(foe, BLOCKED)
        await foes_talk.send(unwanted)
        await expect_piped(ctx, adapter, talk, SECOND)
        await adapter.let_stragglers_in()

        runs = messages_by_process(adapter.folder)
        ran = any(BLOCKED in read for read in runs)
        ctx.expect(
            "a blocked sender's message starts no process",
            not ran,
            expected="none",
            seen="the command read it" if ran else "none",
            forbidden=True,
        )
        ctx.expect_equal("each message had a process of its own", runs, [[FIRST], [SECOND]])
        stored = [it for it in await adapter.stored() if it.get("status") != "held"]
        queued = [text for text in (FIRST, SECOND) if mentioning(text, stored)]
        ctx.expect_equal("pipe mode queues nothing", queued, [])
    return "each message was piped to a fresh process, and a blocked sender's to none"


async def expect_piped(
    ctx: Context, adapter: AdapterUnderTest, talk: Conversation, text: str
) -> None:
    answer = await talk.ask(adapter.chat(talk.client, text), f"the adapter's answer to {text}")
    adapter.expect_its_own("the answer", answer.envelope)
    said = str(dig(answer.output, "text"))
    ctx.expect(
        "the command reads the message, and what it prints is the answer",
        "error" not in answer.envelope and text in said.partition(STAMP)[2],
        expected=f"{STAMP} {text}",
        seen=answer.envelope.get("error") or answer.output,
    )


def messages_by_process(folder: Path) -> list[list[str]]:
    inputs = (path.read_text(errors="replace") for path in folder.glob("read-by-*"))
    return sorted([text for text in (FIRST, SECOND, BLOCKED) if text in read] for read in inputs)
