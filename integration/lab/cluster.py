"""One-node Kubernetes: etcd, the API server and a kubelet. Pods name the node themselves."""

import json
from typing import Any

from integration.lab.components import CONDA, Missing, need, need_program
from integration.lab.containerd import IMAGE
from integration.lab.engine import Engine
from integration.lab.kubelet import NODE_ADDRESS, add_node_address, start_kubelet
from tests.support.specs import Json

_NODE = "localhost"
_ETCD, _ETCD_PEER = "http://127.0.0.1:2379", "http://127.0.0.1:2380"


class Cluster:
    def __init__(self, engine: Engine, with_controllers: bool = False) -> None:
        """The controllers and the scheduler are for DaemonSets and service accounts."""
        self._with_controllers = with_controllers
        self.lab = lab = engine.lab
        self._key, self._certificate = str(lab.work / "key.pem"), str(lab.work / "certificate.pem")
        self._kubeconfig = lab.work / "kubeconfig"
        self._namespaces = {"default", "kube-system"}
        if lab.is_cgroup_v2:
            controllers = lab.path("/sys/fs/cgroup/cgroup.controllers").read_text().split()
            if lacking := {"cpu", "cpuset", "memory", "pids"} - set(controllers):
                raise Missing(f"the root cgroup does not hand down {', '.join(sorted(lacking))}")
        add_node_address(lab)
        self._write_credentials()
        self._start_api_server()
        self._wait_until_succeeds("the API server", "get", "--raw", "/readyz")
        for name in engine.handlers:
            self._create("node.k8s.io/v1", "RuntimeClass", {"name": name}, handler=name)
        if with_controllers:
            common = {"kubeconfig": self._kubeconfig, "leader-elect": "false", "secure-port": 0}
            self._start("kube-scheduler", common)
            signing = {
                "root-ca-file": self._certificate,
                "service-account-private-key-file": self._key,
            }
            volumes = {"flex-volume-plugin-dir": lab.work / "volume-plugins"}
            self._start("kube-controller-manager", common | signing | volumes)
        self._start_kubelet(engine)
        self._wait_until_succeeds("the kubelet", "wait", "--for=condition=Ready", f"node/{_NODE}")

    def kubectl(self, *arguments: object, **options: Any) -> str:
        return self.lab.output(*self.kubectl_command, *arguments, **options)

    @property
    def kubectl_command(self) -> tuple[object, ...]:
        return need(CONDA / "kubectl"), "--kubeconfig", self._kubeconfig

    def make_namespace(self, name: str, labels: Json | None = None) -> None:
        if name not in self._namespaces:
            self._create("v1", "Namespace", {"name": name, "labels": labels})
            self._namespaces.add(name)
            if self._with_controllers:
                self._wait_until_succeeds("its account", "-n", name, "get", "sa", "default")

    def start_pod(
        self,
        name: str,
        container: Json,
        namespace: str = "default",
        annotations: Json | None = None,
        **fields: object,
    ) -> "Pod":
        """`container` and `fields` are laid over a sleeping pod of the class "ociwrap"."""
        self.make_namespace(namespace)
        spec = {
            "nodeName": _NODE,
            "runtimeClassName": "ociwrap",
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [
                {"name": "main", "image": IMAGE, "command": ["sleep", "900"], **container}
            ],
            **fields,
        }
        metadata = {"name": name, "namespace": namespace, "annotations": annotations}
        self._create("v1", "Pod", metadata, spec=spec)
        return Pod(self, name, namespace)

    def _create(self, api_version: str, kind: str, metadata: Json, **fields: object) -> None:
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        self.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(body))

    def _wait_until_succeeds(self, what: str, *arguments: str) -> None:
        self.lab.wait_for(
            what, lambda: not self.lab.run(*self.kubectl_command, *arguments).returncode
        )

    def _write_credentials(self) -> None:
        """One throwaway certificate is the authority, both servers and the administrator."""
        self.lab.output(
            *(need_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", 2),
            *("-subj", "/O=system:masters/CN=lab", "-keyout", self._key, "-out", self._certificate),
            *("-addext", f"subjectAltName=IP:127.0.0.1,DNS:{_NODE}"),
        )
        cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": self._certificate}
        user = {"client-certificate": self._certificate, "client-key": self._key}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        self._kubeconfig.write_text(json.dumps(config))

    def _start(self, name: str, flags: dict[str, object]) -> None:
        self.lab.start(name, need(CONDA / name), *(f"--{k}={v}" for k, v in flags.items()))

    def _start_api_server(self) -> None:
        self._start(
            "etcd",
            {
                "data-dir": "/var/lib/etcd",
                "listen-client-urls": _ETCD,
                "advertise-client-urls": _ETCD,
                "listen-peer-urls": _ETCD_PEER,
                "initial-advertise-peer-urls": _ETCD_PEER,
                "initial-cluster": f"default={_ETCD_PEER}",
            },
        )
        certificates = "tls-cert-file client-ca-file kubelet-client-certificate"
        keys = "tls-private-key-file kubelet-client-key service-account-signing-key-file"
        self._start(
            "kube-apiserver",
            {
                **dict.fromkeys(certificates.split(), self._certificate),
                **dict.fromkeys(keys.split(), self._key),
                "service-account-key-file": self._certificate,
                "service-account-issuer": "lab",
                "etcd-servers": _ETCD,
                "bind-address": "127.0.0.1",
                "advertise-address": NODE_ADDRESS,
                "kubelet-preferred-address-types": "Hostname",
                "service-cluster-ip-range": "203.0.113.0/24",
                "authorization-mode": "RBAC",
                "allow-privileged": "true",
                # The standards as they are from 1.35 on.
                "feature-gates": "UserNamespacesPodSecurityStandards=true",
                "disable-admission-plugins": "" if self._with_controllers else "ServiceAccount",
            },
        )

    def _start_kubelet(self, engine: Engine) -> None:
        config = {
            "tlsCertFile": self._certificate,
            "tlsPrivateKeyFile": self._key,
            "authentication": {"x509": {"clientCAFile": self._certificate}},
            "cgroupDriver": "cgroupfs",
            "maxPods": 200,
            "allowedUnsafeSysctls": ["net.core.somaxconn", "kernel.msgmax"],
        }
        start_kubelet(engine, self.lab.work / "kubelet", config, f"--kubeconfig={self._kubeconfig}")


class Pod:
    def __init__(self, cluster: Cluster, name: str, namespace: str) -> None:
        self.cluster = cluster
        self.name = name
        self.namespace = namespace

    def kubectl(self, *arguments: object) -> str:
        return self.cluster.kubectl("--namespace", self.namespace, *arguments)

    @property
    def status(self) -> Json:
        status: Json = json.loads(self.kubectl("get", "pod", self.name, "-o", "json"))["status"]
        return status

    def wait_for_phase(self, *phases: str) -> None:
        self.cluster.lab.wait_for(
            f"{self.name} to be {phases}", lambda: self.status["phase"] in phases
        )

    def output(self) -> str:
        """Of a pod that ends by itself."""
        self.wait_for_phase("Succeeded", "Failed")
        logs = self.kubectl("logs", self.name)
        if self.status["phase"] == "Failed":
            raise RuntimeError(f"{logs}{self.status['containerStatuses']}")
        return logs

    def exec(self, script: str) -> str:
        self.wait_for_phase("Running")
        return self.kubectl("exec", self.name, "--", "sh", "-c", script)

    def warning_event(self) -> str:
        selector = f"--field-selector=involvedObject.name={self.name},type=Warning"
        return self.cluster.lab.wait_for(
            f"a warning about {self.name}",
            lambda: self.kubectl("get", "events", selector, "-o", "jsonpath={.items[*].message}"),
        )
