"""A Node's containerd, started with the config under test. Sandboxes show what it makes of that."""

import json
import struct
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import httpx2
from pure_protobuf.annotations import Field
from pure_protobuf.message import BaseMessage

from integration.lab.components import DEBIAN, RUNTIMES, need
from integration.lab.containerd import IMAGES, NETWORK, PAUSE_IMAGE
from integration.lab.engine import Engine
from integration.lab.node import Node
from ociwrap.install import cri_messages as cri
from release.image import write_archive
from tests.support.specs import Json

# Each is a stand-in that notes the call, and then runs runc. Only ociwrap runs the first.
BEHIND_OCIWRAP, THEIRS, OTHER, ON_PATH = (f"/run/{name}/runc" for name in ("a", "b", "c", "path"))
_CALLS = "/run/calls"
_STAND_IN = """\
#!/bin/sh
echo "$0 $*" >>{calls}
for word; do  # a lab has no systemd
    shift
    [ "$word" = --systemd-cgroup ] || set -- "$@" "$word"
done
exec {runc} "$@"
"""
# What a config needs to start a sandbox in a lab: at its top, and in the table of its CRI plugin.
OPT = 'plugins."io.containerd.internal.v1.opt".path = "/run/opt"\n'  # not the machine's /opt
FOR_THE_LAB = f"""\
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "{DEBIAN}/usr/lib/cni"
"""
_FRAME = struct.Struct(">BI")


# ociwrap's own request for a sandbox has no annotations.
@dataclass
class _Sandbox(BaseMessage):
    metadata: Annotated[cri.PodName, Field(1)]
    annotations: Annotated[list[cri.Entry], Field(7)]


@dataclass
class _Run(BaseMessage):
    config: Annotated[_Sandbox, Field(1)]
    handler: Annotated[str, Field(2)]


class RunningNode(Engine):
    socket = Path("/run/containerd/containerd.sock")

    def __init__(self, node: Node, rootfs: Path) -> None:
        super().__init__(lab := node.lab, "containerd")
        runc = need(RUNTIMES["conda-runc"])
        for path in (BEHIND_OCIWRAP, THEIRS, OTHER, ON_PATH):
            node.write(path, _STAND_IN.format(calls=_CALLS, runc=runc))
            lab.path(path).chmod(0o755)
        lab.env["PATH"] = f"{Path(ON_PATH).parent}:{lab.env['PATH']}"
        (lab.etc / "policy.toml").write_text(f'runtime = "{BEHIND_OCIWRAP}"')
        node.write("/etc/cni/net.d/lab.conflist", json.dumps(NETWORK))
        self.start(node.containerd, "--config", node.config, "--root", lab.work / "containerd")
        self.load(write_archive(lab.work / "image.tar", rootfs, *IMAGES[0]))

    def load(self, archive: Path) -> None:
        self.lab.output("ctr", "--namespace", "k8s.io", "images", "import", archive)
        request = cri.ImageStatus(cri.Image(PAUSE_IMAGE))
        self.lab.wait_for("the image", lambda: self._call("ImageService/ImageStatus", request))

    def answers(self) -> bool:
        try:
            return bool(self._call("RuntimeService/Status", cri.Request(verbose=True)))
        except (httpx2.TransportError, RuntimeError):
            return False

    def loaded(self) -> Json:
        """The section with the handlers, as the agent is told it."""
        status = cri.Status.loads(self._call("RuntimeService/Status", cri.Request(verbose=True)))
        return dict(status.parsed("config")["containerd"])

    def sandbox(self, handler: str = "", annotations: Json | None = None) -> tuple[str, bool]:
        """Start one. Return the stand-in that created it, and whether it was told of systemd."""
        name = uuid.uuid4().hex
        pairs = [cri.Entry(key, value) for key, value in (annotations or {}).items()]
        request = _Run(_Sandbox(cri.PodName(name, name, "default"), pairs), handler)
        started = cri.ById.loads(self._call("RuntimeService/RunPodSandbox", request)).id
        calls = (line.split() for line in self.lab.path(_CALLS).read_text().splitlines())
        [create] = (words for words in calls if "create" in words and words[-1] == started)
        return create[0], "--systemd-cgroup" in create

    def _call(self, method: str, request: BaseMessage) -> bytes:
        socket, message = str(self.lab.path(str(self.socket))), bytes(request)
        transport = httpx2.HTTPTransport(uds=socket, verify=False, http1=False, http2=True)
        with httpx2.Client(transport=transport, timeout=120) as client:
            answer = client.post(
                f"http://localhost/runtime.v1.{method}",
                content=_FRAME.pack(0, len(message)) + message,
                headers={"content-type": "application/grpc", "te": "trailers"},
            )
        if not answer.content:
            raise RuntimeError(f"{method}: {answer.headers.get('grpc-message')}")
        return answer.content[_FRAME.size :]
