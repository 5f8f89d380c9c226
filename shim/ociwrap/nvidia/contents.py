"""The driver's files, each with the NVIDIA_DRIVER_CAPABILITIES that call for it."""

ANY = ()
UTILITY = ("utility",)
COMPUTE = ("compute", "video")
GRAPHICS = ("graphics", "display")

# By the name before ".so". Any other library of the driver's version counts as graphics.
_LIBRARIES = {
    UTILITY: "libnvidia-ml libnvidia-cfg libnvidia-nscq",
    COMPUTE: """libcuda libcudadebugger libnvidia-opencl libnvidia-ptxjitcompiler libnvidia-nvvm
        libnvidia-nvvm70 libnvidia-fatbinaryloader libnvidia-compiler libnvidia-pkcs11
        libnvidia-pkcs11-openssl3 libnvidia-tileiras""",
    (*COMPUTE, *GRAPHICS): "libnvidia-gpucomp libnvidia-allocator",
    ("video",): "libvdpau_nvidia libnvcuvid libnvidia-encode libnvidia-opticalflow",
    ("ngx",): "libnvidia-ngx",
}
_NEEDED_BY = {name: needs for needs, names in _LIBRARIES.items() for name in names.split()}
# These have versions of their own.
UNVERSIONED = ("libnvidia-nvvm70.so.", "libnvidia-egl-")
# Some distributions' ICD files name these by their path on the host.
NAMED_BY_PATH = ("libGLX_nvidia", "libEGL_nvidia", "libnvidia-opencl", "libnvidia-egl-")
# Programs are built against these, so a linker must find NAME.so. The others have it only in the
# loader's cache.
LINKED = frozenset((
    "libcuda", "libcudadebugger", "libnvcuvid", "libnvidia-allocator", "libnvidia-cfg",
    "libnvidia-encode", "libnvidia-fbc", "libnvidia-ml", "libnvidia-ngx", "libnvidia-nscq",
    "libnvidia-nvvm", "libnvidia-opencl", "libnvidia-opticalflow", "libnvidia-ptxjitcompiler",
    "libnvidia-sandboxutils", "libnvidia-vulkan-producer", "libnvoptix", "libvdpau_nvidia",
))  # fmt: skip
# Names that programs load, besides a library's SONAME and its plain NAME.so.
ALIASES = {
    "libGLX_nvidia": ("libGLX_indirect.so.0",),
    "libnvidia-allocator": ("gbm/nvidia-drm_gbm.so",),
    "libvdpau_nvidia": ("vdpau/libvdpau_nvidia.so.1",),
}
PROGRAMS: dict[str, tuple[str, ...]] = {
    "nvidia-smi": UTILITY,
    "nvidia-debugdump": UTILITY,
    "nvidia-persistenced": UTILITY,
    "nv-fabricmanager": UTILITY,
    "nvidia-imex": UTILITY,
    "nvidia-imex-ctl": UTILITY,
    "nvidia-cuda-mps-control": COMPUTE,
    "nvidia-cuda-mps-server": COMPUTE,
    "nvidia-xconfig": GRAPHICS,
}
# A container that is to get one of these and does not is warned.
USUAL = {"libcuda.so.1": COMPUTE, "libnvidia-ml.so.1": UTILITY, "/usr/bin/nvidia-smi": UTILITY}
SOCKETS: dict[str, tuple[str, ...]] = {
    "/run/nvidia-persistenced/socket": UTILITY,
    "/run/nvidia-fabricmanager/socket": UTILITY,
    "/tmp/nvidia-mps": COMPUTE,
}
# Where each goes in the container. On the host it may be under any of SETTINGS_DIRECTORIES.
SETTINGS_DIRECTORIES = (
    "etc",
    "usr/local/share",
    "usr/share",
    "share",
    "",
    "run/opengl-driver/share",
    "run/opengl-driver/etc",
)
SETTINGS: dict[tuple[str, str], tuple[str, ...]] = {
    ("/etc", "OpenCL/vendors/nvidia.icd"): COMPUTE,
    ("/etc", "vulkan/icd.d/nvidia_icd.json"): GRAPHICS,
    ("/etc", "vulkan/icd.d/nvidia_icd.*64*.json"): GRAPHICS,
    ("/etc", "vulkan/*.d/nvidia_layers.json"): GRAPHICS,
    ("/usr/share", "glvnd/egl_vendor.d/10_nvidia.json"): GRAPHICS,
    ("/usr/share", "egl/egl_external_platform.d/*_nvidia_*.json"): GRAPHICS,
    ("/usr/share", "nvidia/nvoptix.bin"): GRAPHICS,
    ("/usr/share", "X11/xorg.conf.d/*nvidia*.conf"): GRAPHICS,
}
# Where an image keeps driver libraries that are newer than the host's.
COMPAT_DIRECTORY = "/usr/local/cuda/compat"
# Below a library directory. They keep their path, which the files in xorg.conf.d name.
X_MODULES = ("nvidia/xorg", "xorg/modules/drivers", "xorg/modules/extensions")


def needs_of_library(file_name: str) -> tuple[str, ...]:
    return _NEEDED_BY.get(file_name.partition(".so")[0], GRAPHICS)
