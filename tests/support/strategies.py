"""Generated specs and policies."""

from hypothesis import strategies as st

from tests.support import specs

_ACCESS = st.sampled_from(["r", "w", "rw", "rwm", "m"])
_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.text(st.characters(codec="utf-8", min_codepoint=1)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text("abAB", max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)
_LINES = (
    'defaults.env.TZ = "UTC"',
    'force.env.PATH = "/forced"',
    "force.rlimits.nofile = 99",
    'defaults.tmpfs = ["/tmp", "/a"]',
    'force.mounts = "/usr:/a/b:ro"',
    'force.drop-capabilities = "NET_RAW"',
    'force.shm-size = "1g"',
    'defaults.resources.memory = "64m"',
    "force.resources.cpus = 0.5",
    "ceilings.pids = 9",
    'devices.allow = "c 62:1 r"',
    'devices.allow-bind = "/dev/full"',
    'devices.add = "/dev/zero:/dev/z"',
    "devices.keep-allocated = false",
    "gates.min-uid = 1",
    'mode = "audit"',
)


def device_rules(major):
    rule = st.builds(
        specs.rule,
        st.sampled_from("cccb"),
        st.sampled_from([major, major, None]),
        st.sampled_from([0, 1, 2, None]),
        _ACCESS,
    )
    denial = rule.map(lambda one: one | {"allow": False})
    return st.lists(
        rule | rule | denial | st.sampled_from([specs.DENY_ALL, specs.ALLOW_ALL]), max_size=5
    )


@st.composite
def varied_specs(draw):
    spec = draw(st.sampled_from([specs.plain, specs.pod]))()
    specs.rules(spec).extend(draw(device_rules(62)))
    for minor in draw(st.sets(st.integers(0, 2))):
        specs.with_device(spec, f"/dev/x{minor}", "c", 62, minor)
    for source, target in draw(
        st.lists(
            st.tuples(
                st.sampled_from(["/usr", "/dev/full"]),
                st.sampled_from(["/a", "/a/b", "/a/b/c", "/tmp"]),
            ),
            max_size=3,
        )
    ):
        specs.with_bind(spec, source, target)
    specs.with_env(
        spec, *draw(st.lists(st.sampled_from(["TZ=", "PATH=/x", "A=\u00e9"]), max_size=3))
    )
    if draw(st.booleans()):
        spec["linux"]["resources"]["memory"] = {"limit": draw(st.sampled_from([-1, 1 << 30]))}
    for table in (spec, spec["process"], spec["linux"]):
        table["future"] = draw(_JSON)
    return spec


policies = st.lists(st.sampled_from(_LINES), unique=True).map("\n".join)
