import pytest

from ociwrap.state.audit_follower import LogFollower, open_log


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def open_if_there(path):
    try:
        return open_log(path)
    except FileNotFoundError:
        return None


def append(log, text):
    with log.open("a") as file:
        file.write(text)


def read(follower, **options):
    return b"".join(follower.new_lines(**options)).decode()


def test_a_line_waits_for_its_end(log):
    follower = LogFollower(str(log), open_if_there, pytest.fail)
    seen = [read(follower)]
    for part in ("a", "a\nb", "b\nc"):
        append(log, part)
        seen.append(read(follower))
    assert seen == ["", "", "aa\n", "bb\n"]
    assert read(follower, with_unfinished=True) == "c"


def test_a_rotation_loses_nothing_and_two_are_a_gap(log):
    gaps = []
    follower = LogFollower(str(log), open_if_there, lambda: gaps.append("gap"))

    def rotate(text):
        log.rename(f"{log}.1")
        append(log, text)

    append(log, "a\n")
    assert read(follower) == "a\n"
    append(log, "b\n")
    rotate("c\n")
    assert (read(follower), gaps) == ("b\nc\n", [])
    rotate("d\n")
    rotate("e\n")
    assert (read(follower), read(follower), gaps) == ("d\ne\n", "", ["gap"])


def test_a_rotation_between_the_two_opens_repeats_nothing(log):
    def open_and_rotate(path):
        file = open_if_there(path)
        if log.exists():
            log.rename(f"{log}.1")
        return file

    append(log, "a\n")
    assert read(LogFollower(str(log), open_and_rotate, pytest.fail)) == "a\n"
