"""Real brokers as operators set them up: TLS in its several forms, clusters and leaves."""

import asyncio
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import trustme

from meshwatch.lab import node as node_module
from meshwatch.lab.authority import Authority, Permissions
from meshwatch.lab.node import Node
from meshwatch.model.target import Target, read_setting
from meshwatch.wire.errors import Refused
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from meshwatch.wire.tls import tls_context


class Site:
    """One operator's CA, accounts and brokers."""

    def __init__(self, folder):
        self.folder, self.nodes = folder, []
        self.ca, self.authority = trustme.CA(), Authority()
        self.ca_file, self.creds = folder / "ca.pem", folder / "user.creds"
        self.ca.cert_pem.write_to_path(self.ca_file)
        self.credential = self.authority.credential(Permissions())
        self.creds.write_text(self.credential.reveal_file())

    def certificate(self, *names):
        path = self.folder / f"{'+'.join(names)}.pem"
        self.ca.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(path)
        return path

    def tls(self, *names, **options):
        pem = str(self.certificate(*names or ["localhost"]))
        files = {"cert_file": pem, "key_file": pem, "ca_file": str(self.ca_file)}
        return files | {"timeout": 20} | options

    def node(self):
        self.nodes.append(Node(f"node-{len(self.nodes) + 1}", self.folder))
        return self.nodes[-1]

    async def start(self, node=None, *, tls=None, open=False, **config):
        node = node or self.node()
        whole = node.listeners() | {"system_account": self.authority.system.public}
        if open:
            whole["accounts"] = {self.authority.system.public: {}}
        else:
            whole["operator"] = self.authority.operator_jwt()
            whole |= {"resolver": "MEMORY", "resolver_preload": self.authority.account_jwts()}
        if tls:
            whole["tls"] = tls
            whole["websocket"] |= {"no_tls": False, "tls": tls | {"handshake_first": None}}
            del whole["websocket"]["tls"]["handshake_first"]
        await node.start(whole | config)
        return node

    async def cluster(self, *configs, **cluster):
        """A broker for each of `configs`, once the first advertises them all."""
        nodes = [self.node() for _ in configs]
        routes = [f"nats://127.0.0.1:{it.ports['route']}" for it in nodes]
        for node, config in zip(nodes, configs, strict=True):
            own = {"name": "site", "listen": f"127.0.0.1:{node.ports['route']}", "routes": routes}
            await self.start(node, cluster=own | cluster, **config)
        url = nodes[0].url.replace("nats:", "tls:") if configs[0].get("tls") else nodes[0].url
        trust = tls_context(self.target(url, cert_file=self.certificate("client.invalid")))
        trust.check_hostname = False
        async with asyncio.timeout(30):
            while not cluster.get("no_advertise"):
                link = Link(NoTap(), "readiness")
                try:
                    await (await link.open(url, self.credential, trust)).close()
                except Refused:
                    raise AssertionError("the first broker must admit us") from None
                if len(link.server.advertised) == len(nodes):
                    break
                await asyncio.sleep(0.05)
        return nodes

    def target(self, *urls, **settings):
        given = {"creds": self.creds, "ca_file": self.ca_file, "patience": 20} | settings
        urls = read_setting("urls", ",".join(urls), "urls")
        return Target("site", "environment", urls=urls, **given)


def url_of(node, scheme, host="localhost"):
    return f"{scheme}://{host}:{node.ports['websocket' if scheme[0] == 'w' else 'client']}"


def use_a_broker_with_tls_first(monkeypatch):
    if (binary := _recent_broker()) is None:
        pytest.skip("TLS first needs nats-server 2.10 or later, also as `nats-server-2.10`")
    monkeypatch.setattr(node_module, "broker_binary", lambda: binary)


@cache
def _recent_broker():
    beside = shutil.which("nats-server-2.10", path=Path(sys.executable).parent)
    for binary in filter(None, (node_module.broker_binary(), beside)):
        said = subprocess.run([binary, "-v"], capture_output=True, text=True).stdout
        if tuple(map(int, re.findall(r"\d+", said)[:2])) >= (2, 10):
            return binary
    return None
