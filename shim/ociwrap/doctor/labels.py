"""`doctor`: whether anything tells this node the labels that a policy's rules need."""

from collections.abc import Iterator

from ociwrap.doctor.diagnosis import Diagnosis, error, ok, warning
from ociwrap.host.host import Host
from ociwrap.host.namespace_labels import has_agent
from ociwrap.policy.select import needs_namespace_labels
from ociwrap.policy.types import Policy


def check_labels(policies: list[Policy], host: Host) -> Iterator[Diagnosis]:
    for policy in filter(needs_namespace_labels, policies):
        needs = f"{policy['name']} has rules by namespace label"
        if has_agent():
            yield ok("labels", f"{needs}, and an agent runs to read those")
        elif host.user_id():
            yield warning("labels", f"{needs}, and only root can ask an agent", "run this as root")
        else:
            modes = (rule["values"].get("mode") for rule in policy["rules"])
            refuses = "enforce" in (policy["settings"]["mode"], *modes)
            fate = "refused" if refuses else "not judged"
            yield (error if refuses else warning)(
                "labels",
                f"{needs}, but no agent runs here, so new pods that they may match are {fate}",
                "install the Helm chart or mend its pod on this node, or use match.namespace",
            )
