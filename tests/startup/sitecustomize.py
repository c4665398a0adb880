"""Read by each Python that a test starts. It hands the lab's impostors to `fork_server`, and with
FORK_MESHWATCH set, meshwatch's other programs too."""

import _socket  # `socket` takes longer to import than all the rest.
import gc
import marshal
import os
import sys

PROGRAMS = ("meshwatch", "meshwatch.lab", "meshwatch.agent.resolver")

gc.set_threshold(100_000)  # Most live for under a second, and would spend a fifth of it collecting.


def run_in_a_fork(address, arguments):
    """Returns only if the server declines."""
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    server.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd(), os.getpgrp())))  # noqa: PTH109
    if server.recv(1):
        code = int(server.recv(8) or 70)
        if code < 0:
            os.kill(os.getpid(), -code)
        os._exit(code)
    server.close()


match [word for word in sys.orig_argv[1:3] if word != "-P"] + sys.orig_argv[3:]:
    case ["-m", module, *rest] if "FORK_SERVER" in os.environ:
        asked = "FORK_MESHWATCH" in os.environ and module in PROGRAMS
        if asked or module.startswith("meshwatch.lab.impostors."):
            run_in_a_fork(os.environ["FORK_SERVER"], [module, *rest])
