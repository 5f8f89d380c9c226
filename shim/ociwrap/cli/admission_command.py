"""`ociwrap admission`, which only the chart's Deployment runs."""

import argparse
import signal
from datetime import timedelta

from ociwrap.base.call import variable
from ociwrap.base.errors import Failure
from ociwrap.cli.arguments import new_parser


def parser() -> argparse.ArgumentParser:
    description = "The admission webhook's server. It is run by the Helm chart."
    parser = new_parser("admission", description, [], "2 failed")
    parser.add_argument("--handler", default="ociwrap", help="that of the chart's release")
    parser.add_argument("--address", help="its pod's")
    parser.add_argument("--renew-after", type=float, default=86400, help=argparse.SUPPRESS)
    return parser


def main(arguments: list[str]) -> int:
    given = parser().parse_args(arguments)
    if not (variable("KUBERNETES_SERVICE_HOST") and given.address):
        raise Failure("the webhook runs only in its pod; install the Helm chart")
    from ociwrap.admission.server import serve

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a closed connection is no reason to end
    serve(given.handler, given.address, timedelta(seconds=given.renew_after))
    return 0
