"""A live conformance monitor and rollout gate for AgentMesh meshes."""

__version__ = "0.1.0"
