import socket
import urllib.request

from prometheus_client import generate_latest

from ociwrap.fleet import metrics
from tests.support import specs


def test_metrics_are_served_once_the_port_is_free(capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        server = metrics.Server(address)
        server.keep()
        server.keep()
    assert capfd.readouterr().err.count("cannot serve metrics") == 1
    server.keep()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"ociwrap_enforcing" in direct.open(f"http://{address}/metrics").read()


def test_decisions_have_a_bounded_number_of_series(line_of):
    line, decisions = (
        line_of(specs.pod("hostpid-sandbox"), 'mode = "audit"'),
        metrics.Decisions(True),
    )
    metrics.DECISIONS.clear()
    for number in range(2 * metrics.MOST_SERIES):
        decisions.count(line | {"namespace": f"n{number}"})
    [family] = metrics.DECISIONS.collect()
    counts = {tuple(sample.labels.values()): sample.value for sample in family.samples}
    assert len(counts) == metrics.MOST_SERIES + 1
    assert counts["would-refuse", "gates.host-pid", "n0"] == 1
    assert counts["would-refuse", "gates.host-pid", "(other)"] == metrics.MOST_SERIES


def test_unless_asked_the_metrics_name_no_namespace(line_of):
    metrics.DECISIONS.clear()
    metrics.Decisions(False).count(line_of(specs.pod("hostpid-sandbox"), 'mode = "audit"'))
    text = generate_latest().decode()
    assert 'rule="gates.host-pid"' in text and "team-a" not in text
