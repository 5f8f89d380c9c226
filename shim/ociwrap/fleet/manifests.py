"""The Kubernetes objects that put ociwrap on every node. release/chart makes the same ones."""

from dataclasses import dataclass

from ociwrap.base.types import Json
from ociwrap.fleet.options import metrics_port, node_label, node_program, object_name
from ociwrap.policy.current import BUILT_INS, locate
from ociwrap.policy.loader import load_policy
from ociwrap.policy.show import policy_lines
from ociwrap.verbs.agent_pod import CONTAINER

NAMESPACE = "kube-system"
IMAGE_PROGRAM = "/opt/archive/bin/ociwrap"
MOUNTED_POLICY = "/policy"
_ADMISSION = "admissionregistration.k8s.io/v1"


@dataclass(frozen=True)
class Rollout:
    handler: str
    image: str
    prefix: str
    agent_arguments: list[str]

    @property
    def name(self) -> str:
        return object_name(self.handler)


def runtime_class(handler: str, **fields: object) -> Json:
    return _object("node.k8s.io/v1", "RuntimeClass", handler, "", handler=handler, **fields)


def policy_text(named: str) -> str:
    """Return the policy as one file. If it extends other files, flatten them into it."""
    loaded = load_policy(locate(named))
    own = [file.document for file in loaded.files if file.document.name not in BUILT_INS]
    if len(own) > 1:
        return "".join(f"{text}\n" for text, _ in policy_lines(loaded))
    return own[0].text if own else f'version = 1\nextends = "{named}"\n'


def manifests(rollout: Rollout, policy: str, required_in: list[str]) -> list[Json]:
    """List the objects to apply. Pods in the namespaces `required_in` must use the class."""
    name, rbac = rollout.name, "rbac.authorization.k8s.io"
    selector = {"nodeSelector": {node_label(rollout.handler): "ready"}}
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["watch", "patch"]},
        {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
    ]
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
    account = {"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}
    return [
        _object("v1", "ConfigMap", name, NAMESPACE, data={"policy.toml": policy}),
        _object("v1", "ServiceAccount", name, NAMESPACE),
        _object(f"{rbac}/v1", "ClusterRole", name, rules=rules),
        _object(f"{rbac}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=[account]),
        daemon_set(rollout),
        runtime_class(rollout.handler, scheduling=selector),
        *(_require_class(rollout, required_in) if required_in else ()),
        *_confine_account(rollout),
    ]


def daemon_set(rollout: Rollout) -> Json:
    labels, port = {"app.kubernetes.io/name": rollout.name}, metrics_port(rollout.handler)
    program = node_program(rollout.prefix, rollout.handler)
    container = {
        "name": CONTAINER,
        "image": rollout.image,
        "command": [
            IMAGE_PROGRAM,
            "agent",
            *rollout.agent_arguments,
            f"--metrics=$(NODE_IP):{port}",
        ],
        "env": [
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            {"name": "NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": "OCIWRAP_NODE_PROGRAM", "value": program},
        ],
        # No `ports`: a tenant's pod with the same hostPort would keep the agent off the node.
        "securityContext": {"privileged": True},
        "resources": {"requests": {"cpu": "10m", "memory": "80Mi"}},
        # A rolling update stops at the first node that fails.
        "readinessProbe": {
            "exec": {"command": [IMAGE_PROGRAM, "agent", "--is-ready"]},
            "periodSeconds": 10,
            "timeoutSeconds": 10,
        },
        "volumeMounts": [{"name": "policy", "mountPath": MOUNTED_POLICY}],
    }
    pod = {
        "serviceAccountName": rollout.name,
        "priorityClassName": "system-node-critical",
        "hostPID": True,
        "hostNetwork": True,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "policy", "configMap": {"name": rollout.name}}],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return _object("apps/v1", "DaemonSet", rollout.name, NAMESPACE, spec=spec)


def _require_class(rollout: Rollout, namespaces: list[str]) -> list[Json]:
    """A selector knows no globs, so the policy itself tests the namespace."""
    pattern = "|".join(namespaces).replace("?", ".").replace("*", ".*")
    field, handler = "object.spec.runtimeClassName", rollout.handler
    validation = {
        "expression": f"!variables.isRequired || (has({field}) && {field} == '{handler}')",
        "message": f"pods in this namespace must set runtimeClassName: {handler}",
    }
    is_required = {
        "name": "isRequired",
        "expression": f"request.namespace.matches('^({pattern})$')",
    }
    policy = {"variables": [is_required], "validations": [validation]}
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [NAMESPACE]}
    binding = {"matchResources": {"namespaceSelector": {"matchExpressions": [others]}}}
    return _admission(rollout.name, "CREATE", ["pods"], policy, binding)


def _confine_account(rollout: Rollout) -> list[Json]:
    """RBAC cannot say "its own Node", but a pod's token names the node that it runs on."""
    account = f"system:serviceaccount:{NAMESPACE}:{rollout.name}"
    nodes = "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])"
    policy = {
        "matchConditions": [
            {"name": "is-the-agent", "expression": f"request.userInfo.username == '{account}'"}
        ],
        "validations": [
            {
                "expression": f"object.metadata.name in {nodes}",
                "message": "an agent of ociwrap's may change only its own Node",
            }
        ],
    }
    return _admission(f"{rollout.name}.own-node", "UPDATE", ["nodes", "nodes/status"], policy, {})


def _admission(
    name: str, operation: str, resources: list[str], policy: Json, binding: Json
) -> list[Json]:
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": [operation],
        "resources": resources,
    }
    policy = {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule]}, **policy}
    binding = {"policyName": name, "validationActions": ["Deny"], **binding}
    return [
        _object(_ADMISSION, "ValidatingAdmissionPolicy", name, spec=policy),
        _object(_ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def _object(version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
