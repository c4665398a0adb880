"""Drivers for local builds of the AgentMesh SDKs, and the choice between them."""

import sys
from pathlib import Path

from meshwatch.model.errors import Unusable

_HERE = Path(__file__).parent


def driver_command(build: Path) -> list[str]:
    """The command that drives the SDK at `build`. Raises Unusable if there is none."""
    script = build if build.suffix.lower() in (".js", ".mjs", ".cjs") else build / "dist/index.js"
    if script.is_file():
        return ["node", str(_HERE / "typescript_driver.mjs"), str(script)]
    # Isolated, so that no other copy of the package on this machine can answer instead.
    driver = ["-I", str(_HERE / "python_driver.py")]
    for source in (build / "src", build):
        if (source / "agentmesh/__init__.py").is_file():
            own = build / ".venv/bin/python"
            return [str(own) if own.is_file() else sys.executable, *driver, str(source)]
    if (build / "bin/python").is_file():
        return [str(build / "bin/python"), *driver]
    problem = (
        "is no .js file, and holds no dist/index.js, `agentmesh` package or bin/python"
        if build.exists()
        else "does not exist"
    )
    raise Unusable(f"AGENTMESH_SDK names {build}, which {problem}", "agent")
