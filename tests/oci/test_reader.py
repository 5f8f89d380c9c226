import json

import pytest

from ociwrap.base.errors import Failure
from ociwrap.oci.reader import Reader
from ociwrap.oci.schema import CONFIG
from tests.support import specs
from tests.support.findings import everything


def read_config(data, source):
    return Reader(source).read(data, CONFIG)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"linux": {"devices": [], "devices": []}}', "linux.devices appears twice"),
        ('{"annotations": {"a.b": "1", "a\\u002eb": "2"}}', 'annotations["a.b"] appears twice'),
        ('{"future": [{"a": 1, "a": 2}]}', "future[0].a appears twice"),
        ('{"Linux": {}}', 'Linux would be read by runc as "linux"'),
        ('{"mounts": [{"destination": "/", "SOURCE": "/"}]}', "mounts[0].SOURCE would be read"),
        ('{"linux": {"device\u017f": []}}', 'would be read by runc as "devices"'),
        ('{"hoo\u212as": {}}', 'would be read by runc as "hooks"'),
        (
            '{"process": {"user": {"uid": "9"}}}',
            'uid must be an integer from 0 to 4294967295, not "9"',
        ),
        ('{"process": {"user": {"uid": true}}}', "process.user.uid must be an integer"),
        ('{"process": {"user": {"uid": 1e3}}}', "not 1e3"),
        ('{"process": {"user": {"uid": 10.0}}}', "not 10.0"),
        ('{"process": {"user": {"uid": -0}}}', "not -0"),
        ('{"process": {"user": {"uid": 4294967296}}}', "not 4294967296"),
        ('{"process": {"env": ["A=1", null]}}', "process.env[1] must be a string, not null"),
        ('{"process": {"env": "TOKEN=secret"}}', "process.env must be an array, not a string"),
        ('{"process": {"terminal": 1}}', "process.terminal must be true or false"),
        (
            '{"linux": {"devices": [{"path": "/x", "type": "c", "major": 4097}]}}',
            "linux.devices[0].major must be an integer from 0 to 4095",
        ),
        (
            '{"linux": {"resources": {"devices": [{"allow": true, "access": "rx"}]}}}',
            "linux.resources.devices[0].access must be one of",
        ),
        ('{"mounts": [{"source": "/"}]}', "mounts[0].destination is missing"),
        ('{"hostname": "a\\u0000b"}', "hostname holds a NUL"),
        ('{"process": {"args": ["\\ud800"]}}', "process.args[0] holds half of a surrogate pair"),
        ('{"future": NaN}', "NaN is not a JSON number"),
        ("{} {}", "Extra data: line 1 column 4"),
        ('{"hostname": ', "Expecting value: line 1 column 14"),
        ("", "is not valid JSON"),
        ("null", "the document must be an object, not null"),
        pytest.param('{"a":' * 150 + "1" + "}" * 150, "nested more than 100", id="deep"),
        pytest.param("[" * 100_000, "nested more than 100", id="deeper"),
        (b'{\n"hostname": "\xff"}', "config.json:2: not valid UTF-8"),
        ("{}".encode("utf-8-sig"), "byte-order mark"),
        ("{}".encode("utf-16"), "byte-order mark"),
    ],
)
def test_what_a_runtime_could_read_another_way_is_refused(text, fault):
    with pytest.raises(Failure, match=r"^config\.json") as refused:
        read_config(text if isinstance(text, bytes) else text.encode(), "config.json")
    assert fault in str(refused.value)


@pytest.mark.parametrize(
    "text",
    [
        '{"annotations": {"a": "1", "A": "2"}}',  # map keys are not folded
        '{"l\u0131nux": 1, "ho\ufb06name": 2}',  # Python would fold these, and Go does not
        '{"linux": null, "process": {"env": null}}',
        '\r\n{\t"hostname": "\\ud83d\\ude00"}\r\n',
    ],
)
def test_what_is_unambiguous_is_read(text):
    assert read_config(text.encode(), "config.json") == json.loads(text)


@pytest.mark.parametrize(
    "name",
    [
        *("ctr1.6-run", "docker20.10-run", "restricted-container", "annotations-sandbox"),
        *(f"{a}-{b}" for a in ("plain", "limits") for b in ("container", "sandbox")),
    ],
)
def test_ordinary_captured_bundles_have_no_finding(judge, name):
    assert everything(judge(specs.captured(name))) == []


def null_variants(value):
    """The value with each of its members in turn set to null."""
    members = value.items() if isinstance(value, dict) else enumerate(value[:3])
    for key, member in members:
        inner = null_variants(member) if isinstance(member, (dict, list)) else []
        for replacement in (None, *inner):
            variant = value.copy()
            variant[key] = replacement
            yield variant


@pytest.mark.slow
def test_a_null_anywhere_is_judged_or_refused(judge, driver):
    spec = specs.with_gpu_marker(specs.with_device(specs.pod(), "/dev/kvm", "c", 10, 232), "0")
    spec["mounts"].reverse()
    policy = driver.policy + 'force.env.A = 1\nforce.rlimits.core = 0\nforce.tmpfs = "/tmp"'
    outcomes = set()
    for variant in null_variants(spec):
        try:
            outcomes.add("refused" if judge(variant, policy).found.violations else "admitted")
        except Failure:
            outcomes.add("unreadable")
    assert outcomes == {"admitted", "refused", "unreadable"}
