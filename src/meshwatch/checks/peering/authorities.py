"""A registrar or anchor domain of the check's own on loopback, which serves what it is told to."""

import time
from collections import Counter

from aiohttp import web

from meshwatch.checks.context import Context
from meshwatch.protocol import naming
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.keys import KeyKind, KeyPair
from meshwatch.wire.serving import serve

OPERATOR = "meshwatch check"
# Reserved (RFC 2606), so that no resolver's probe and no registrar's mail reaches anyone.
DOMAIN = "meshwatch.invalid"


def new_email(ctx: Context) -> str:
    return f"{ctx.unique()}@{DOMAIN}"


def new_handle(ctx: Context) -> str:
    return naming.handle_of(ctx.unique(), new_email(ctx))


def long_ago() -> float:
    """A time of issue at which a document has expired, and a statement is stale."""
    return time.time() - 2 * naming.VALID_SECONDS


class NamingAuthority:
    def __init__(self, key: KeyPair | None = None) -> None:
        self.key = key or KeyPair.generate(KeyKind.ACCOUNT)
        self.url = ""
        self.published: list[str] | None = [self.key.public]
        """Its key set. With None, there is none to fetch."""
        self.answers: dict[str, Json] = {}
        """By handle. For any other it answers 404, to WebFinger too."""
        self.served: Counter[str] = Counter()
        """How often it gave each handle's answer."""
        self.resources: list[str] = []
        """What its WebFinger was asked for."""
        self.keys_fetched = False

    @classmethod
    async def start(cls, ctx: Context) -> "NamingAuthority":
        authority = cls()
        authority.url = await ctx.resources.enter_async_context(serve(authority.routes()))
        return authority

    def card(self, handle: str, agent_id: str, at: float | None = None) -> Json:
        card = naming.card(handle, agent_id, self.url, OPERATOR, at)
        return naming.sign_answer("card", card, self.key)

    def referral(self, handle: str, to: str, at: float | None = None) -> Json:
        referral = naming.referral(handle, to, self.url, OPERATOR, at)
        return naming.sign_answer("referral", referral, self.key)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(naming.RESOLVE_PATH, self._resolve),
            web.get(naming.KEYS_PATH, self._keys),
            web.get(naming.WEBFINGER_PATH, self._webfinger),
        ]

    async def _resolve(self, request: web.Request) -> web.Response:
        handle = naming.folded(request.query.get("handle", ""))
        if handle in self.answers:
            self.served[handle] += 1
        return _reply(self.answers.get(handle))

    async def _keys(self, _: web.Request) -> web.Response:
        self.keys_fetched = True
        return _reply(None if self.published is None else naming.key_set(self.url, self.published))

    async def _webfinger(self, request: web.Request) -> web.Response:
        self.resources.append(request.query.get("resource", ""))
        handle = naming.folded(self.resources[-1]).removeprefix("acct:")
        link = naming.webfinger(handle, naming.resolve_url(self.url, handle))
        return _reply(link if handle in self.answers else None)


def signed_by_stranger(answer: Json, kind: naming.Kind) -> Json:
    """`answer` under a key that nobody publishes, with a signature that is sound in itself."""
    return naming.sign_answer(kind, answer[kind], KeyPair.generate(KeyKind.ACCOUNT))


def forged(answer: Json, kind: naming.Kind) -> Json:
    """`answer` still naming its authority's key, but with a stranger's signature."""
    return answer | {"registrar_sig": signed_by_stranger(answer, kind)["registrar_sig"]}


def _reply(document: Json | None) -> web.Response:
    refusal = {"ok": False, "error": "not found"}
    body = document or refusal
    response = web.json_response(body, status=404 if body.get("ok") is False else 200)
    # A kept connection could outlive this server's turn on a port that the next run takes over.
    response.force_close()
    return response
