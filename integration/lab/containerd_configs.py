"""containerd configs as people write them, and an install that is then taken back."""

import pytest

from integration.lab.containerd import PAUSE_IMAGE
from integration.lab.node import V2, V3
from integration.lab.sandboxes import FOR_THE_LAB, OPT, THEIRS

DIRECTORY = "/etc/containerd"
DROP_IN, NVIDIAS = f"{DIRECTORY}/conf.d/zz-ociwrap.toml", f"{DIRECTORY}/conf.d/99-nvidia.toml"
IMPORTS = f'imports = ["{DIRECTORY}/conf.d/*.toml"]\n'
STOCK = """\
# written by the installer
version = {version}

[plugins]
  [plugins.{plugin}]
    enable_unprivileged_icmp = true  # for ping
    [plugins.{plugin}.containerd]
      default_runtime_name = "runc"
      [plugins.{plugin}.containerd.runtimes]
        [plugins.{plugin}.containerd.runtimes.runc]
          runtime_type = "io.containerd.runc.v2"
          pod_annotations = ["a.example/*"]
          [plugins.{plugin}.containerd.runtimes.runc.options]
            BinaryName = ""
            SystemdCgroup = true

# the end
[timeouts]
  "io.containerd.timeout.shim.load" = "5s"
"""
SCATTERED = f"""\
version = 2
[plugins.{V2}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[debug]
level = "info"  # for now
[plugins.{V2}.registry]
config_path = "/a"
[plugins.{V2}.containerd.runtimes.runc.options]
SystemdCgroup = true
"""
RUNC = "{ runtime_type = 'io.containerd.runc.v2', options = { SystemdCgroup = true } }"
# As Kubespray 2.24 to 2.27 lay it out: the options start with a small letter.
KUBESPRAY = f"""\
version = 2
{OPT}[grpc]
max_send_message_size = 8388608
[plugins.{V2}]
sandbox_image = "{PAUSE_IMAGE}"
{FOR_THE_LAB}[plugins.{V2}.containerd]
default_runtime_name = "runc"
[plugins.{V2}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
runtime_engine = ""
[plugins.{V2}.containerd.runtimes.runc.options]
systemdCgroup = true
binaryName = "{THEIRS}"  # from the role
"""
# As AKS lays it out for containerd 2: version 2, with the tables of version 3.
AKS = f"""\
version = 2
{OPT}[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "{PAUSE_IMAGE}"
[plugins.{V3}]
{FOR_THE_LAB}[plugins.{V3}.containerd]
default_runtime_name = "runc"
[plugins.{V3}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{THEIRS}", SystemdCgroup = true }}
[plugins.{V3}.containerd.runtimes.untrusted]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{THEIRS}" }}
[metrics]
address = "127.0.0.1:10257"
"""
CONFIGS = {
    "stock": STOCK.format(version=2, plugin=V2),
    "CRLF": STOCK.format(version=2, plugin=V2).replace("\n", "\r\n"),
    "scattered": SCATTERED,
    "inline": f"version = 2\n[plugins.{V2}.containerd]\nruntimes = {{ runc = {RUNC} }}  # short",
    "no last newline": "version = 2\n"
    + "\n".join(
        f"plugins.{V2}.containerd.runtimes.runc.{line}"
        for line in ('runtime_type = "io.containerd.runc.v2"', "options.SystemdCgroup = true")
    ),
    "dotted": f"version = 2\n[plugins.{V2}]\ncontainerd.runtimes.runc = {RUNC}\n",
}
REGISTRY = f'version = 2\n[plugins.{V2}.registry]\nconfig_path = "/certs"\n'
each_version = pytest.mark.parametrize(
    "node", [pytest.param("1.6", marks=pytest.mark.release), "1.7", "2"], indirect=True
)


def in_and_out(node, *flags):
    """Yields after the install. Each way, a second run changes nothing, and all comes back."""
    before, files = node.section(), node.files(DIRECTORY)
    assert node.change("install", "--dry-run", *flags)["changed"]
    assert node.files(DIRECTORY) == files
    yield node.change("install", *flags)
    assert not node.change("install", *flags)["changed"]
    assert node.change("uninstall")["changed"]
    assert (node.section(), node.files(DIRECTORY)) == (before, files)
    assert not node.change("uninstall")["changed"]
