"""The arguments that several commands share."""

import argparse

POLICY_HELP = "a policy file, or default, knative, nvidia or passthrough"


def live_parser(command: str, description: str, statuses: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"ociwrap {command}",
        description=description,
        epilog=f"An id may be cut short. Exit status: {statuses}.",
        allow_abbrev=False,
    )
    # The launcher has acted on these two already.
    parser.add_argument("--root", help="the runtime's; for pods, /run/containerd/runc/k8s.io")
    parser.add_argument("--policy", metavar="P", help="by default, the one that made the container")
    return parser
