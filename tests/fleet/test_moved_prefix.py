import pytest

from ociwrap.fleet import moved_prefix


@pytest.fixture
def places(tmp_path, monkeypatch):
    new, earlier = tmp_path / "new", tmp_path / "earlier"
    monkeypatch.setattr(moved_prefix, "GKE_PREFIX", str(new))
    monkeypatch.setattr(moved_prefix, "EARLIER_GKE_PREFIX", str(earlier))
    (earlier / "bin").mkdir(parents=True)
    return new, earlier


@pytest.mark.parametrize(("mode", "is_linked"), [(0o755, True), (0o644, False), (None, False)])
def test_the_earlier_prefix_is_used_only_if_its_program_may_run(places, mode, is_linked):
    new, earlier = places
    if mode:
        (earlier / "bin/ociwrap").touch(mode)
    for _agent in range(2):
        moved_prefix.link_to_earlier_prefix(str(new))
        assert new.resolve() == (earlier if is_linked else new)


def test_a_prefix_that_is_in_use_or_was_chosen_is_left_alone(places):
    new, earlier = places
    (earlier / "bin/ociwrap").touch(0o755)
    new.mkdir()
    for prefix in (new, new.with_name("chosen")):
        moved_prefix.link_to_earlier_prefix(str(prefix))
        assert not prefix.is_symlink()
