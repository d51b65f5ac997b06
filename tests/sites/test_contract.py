"""What a study needs of a transport. Every test runs through a folder and over Flower."""

import pytest
from consortium import Consortium, changed, check_masked, coordinator_steps, make_patients
from transports import Carrier, StubSite

import fbhelpers as fb
from fbhelpers.sites import keys
from fbhelpers.sites.closing import Decliner, close
from fbhelpers.sites.conducting import Absent
from fbhelpers.sites.participant import Unagreed


@pytest.fixture
def consortium(tmp_path):
    return Consortium.of(make_patients(), tmp_path)


@pytest.fixture(params=["folder", "flower"])
def carrier(request, consortium, tmp_path):
    return Carrier(consortium, tmp_path / "exchange" if request.param == "folder" else None)


def test_each_message_reaches_just_its_sites_once_and_in_order(carrier, consortium):
    north, south = StubSite(consortium, "north", 3), StubSite(consortium, "south", 2)
    messages = [{"name": "Zürich "}, {"totals": [2**64 - 1] * 100_000}, {}]
    with carrier.coordinator() as exchange, carrier.attended(north, south):
        for message, names in zip(messages, (["north", "south"], ["north"], ["north", "south"]), strict=True):
            assert dict(exchange(message, names)) == {name: {"echo": message} for name in names}
    assert (north.asked, south.asked) == (messages, messages[::2])


def test_only_the_silent_site_is_named(carrier, consortium):
    with carrier.coordinator(wait=2) as exchange, carrier.attended(StubSite(consortium)):
        replies = exchange({}, ["north", "west"])
        assert next(replies) == ("north", {"echo": {}})
        with pytest.raises(Absent, match="No reply from 'west' in 2 s"):
            next(replies)


def test_a_site_run_once_answers_what_is_waiting_and_returns(carrier, consortium, monkeypatch):
    monkeypatch.setattr(carrier, "take_part", lambda site: Carrier.take_part(carrier, site, once=True))
    site = StubSite(consortium, messages=9)
    with carrier.coordinator() as exchange:
        for step in (1, 2):
            exchange.post.send(b'{"step": %d}' % step, ["north"])
            with carrier.attended(site) as errors:
                while (reply := exchange.post.reply("north")) is None:
                    assert not errors
            assert reply == b'{"echo": {"step": %d}}' % step
    assert site.asked == [{"step": 1}, {"step": 2}]


def test_a_site_may_start_first_and_outlives_its_coordinator(carrier, consortium):
    with carrier.attended(StubSite(consortium, messages=2)):
        for step in (1, 2):
            with carrier.coordinator() as exchange:
                assert list(exchange({"step": step}, ["north"])) == [("north", {"echo": {"step": step}})]


def test_a_refusal_stops_both_sides_and_the_study_goes_on_once_its_cause_is_mended(carrier, consortium):
    thrifty = consortium.start("south", study=changed(consortium.study, epsilon=0.5))
    with (
        carrier.coordinator() as exchange,
        carrier.attended(thrifty) as errors,
        pytest.raises(fb.InputError, match=r"Site 'south' has refused.*differs.*'epsilon'"),
    ):
        consortium.run(exchange)
    assert "differs" in str(errors[0])

    with carrier.coordinator() as exchange, carrier.attended(*map(consortium.start, consortium.study.names)) as errors:
        released = consortium.run(exchange)
    assert errors == []
    assert {site.journal["released"]["model"] == released.record["model"] for site in consortium.sites.values()} == {
        True
    }
    check_masked(coordinator_steps(consortium))


def test_a_site_declines_and_the_others_go_on_once_they_agree(carrier, consortium):
    consortium.run_until(3)
    close(keys.site_folder(consortium.home, "west"), consortium.study)
    with (
        carrier.coordinator() as exchange,
        carrier.attended(Decliner(consortium.study, "west", consortium.home)),
        pytest.raises(fb.InputError, match=r"'west' has declined.*--without west"),
    ):
        consortium.run(exchange)

    others = ("north", "south")
    with (
        carrier.coordinator(wait=3) as exchange,
        carrier.attended(*map(consortium.start, others)) as errors,
        pytest.raises(Absent),
    ):
        consortium.run(exchange, without=["west"])
    assert list(map(type, errors)) == [Unagreed, Unagreed]

    agreeing = [consortium.start(name, without=["west"]) for name in others]
    with carrier.coordinator() as exchange, carrier.attended(*agreeing) as errors:
        assert consortium.run(exchange, without=["west"]).sites == ["north", "south"]
    assert errors == []
