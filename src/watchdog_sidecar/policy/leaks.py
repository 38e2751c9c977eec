"""Which jobs a worker's growth is charged to."""

from watchdog_sidecar.policy.state import Node


def suspects_note(node: Node) -> str:
    return ""
