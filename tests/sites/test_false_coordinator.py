"""A site's ε holds whatever its coordinator sends. The coordinator here is a mock, in the same process."""

import json
import shutil
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from consortium import ROLES, Consortium, looks_uniform, make_patients
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from hypothesis import given, settings
from hypothesis import strategies as st

import fbhelpers as fb
from fbhelpers.analyses.release.questions import UNIT, Gradient, Histograms
from fbhelpers.privacy.discrete import add_discrete_gaussian
from fbhelpers.privacy.secure_sum import pair_masks
from fbhelpers.sites import keys, participant
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.messages import HELLO, RELEASED, VERSION, Greeting
from fbhelpers.sites.own_results import SiteResults, write_results
from fbhelpers.sites.procedure import Procedure

LARGEST = 2**63 - 1
FORGERIES = {
    "zero": lambda rng, size: np.zeros(size),
    "largest": lambda rng, size: np.full(size, LARGEST),
    "smallest": lambda rng, size: np.full(size, -LARGEST - 1),
    "anything": lambda rng, size: rng.integers(-LARGEST, LARGEST, size),
    "negative": lambda rng, size: -rng.integers(0, 2**40, size),
    "one cell": lambda rng, size: np.where(np.arange(size) == rng.integers(size), 2 ** rng.integers(28, 63), 0),
    "few cells": lambda rng, size: (rng.random(size) < 0.05) * 2 ** rng.integers(20, 63, size),
    "tiny": lambda rng, size: rng.integers(-1, 2, size),
    "plausible": lambda rng, size: rng.integers(0, 2**40, size),
}
forgeries = st.lists(st.sampled_from(list(FORGERIES)), min_size=1, max_size=4)
seeds = st.integers(0, 10**6)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(max_size=5), values, max_size=3),
    max_leaves=6,
)


class Forger:
    """A coordinator that makes up its totals. It follows the procedure on them, so that sites go on answering."""

    def __init__(self, consortium, kinds=("plausible",), seed=0):
        self.header = {"fbhelpers": VERSION, "study": consortium.study.fingerprint}
        greetings = dict(consortium.exchange(self.header | {"step": HELLO}, consortium.study.names))
        self.greetings = {site: Greeting(**greeting) for site, greeting in greetings.items()}
        self.procedure = Procedure(consortium.study, self.greetings, None)
        self.kinds = kinds
        self.rng = np.random.default_rng(seed)
        self.message = self.header | {"step": 1, "greetings": greetings, "transcript": self.procedure.transcript}

    def advance(self):
        forge = FORGERIES[self.rng.choice(self.kinds)]
        total = forge(self.rng, self.procedure.size).astype(np.int64).tolist()
        self.procedure.advance(total)
        step = self.message["step"] + 1 if self.procedure.sums else RELEASED
        self.message = self.header | {"step": step, "total": total, "transcript": self.procedure.transcript}

    def lead_to(self, step, *sites):
        """Leave the message of that step unsent."""
        while self.message["step"] != step:
            for site in sites:
                assert "masked" in site(self.message)
            self.advance()

    def unmasked(self, site, reply):
        """What the coordinator would see if every other site gave it their keys."""
        own = X25519PrivateKey.from_private_bytes(bytes.fromhex(site.journal["start"]["mask_key"]))
        public = [bytes.fromhex(self.greetings[name].mask_key) for name in site.study.names]
        others = dict(enumerate(map(X25519PublicKey.from_public_bytes, public)))
        masked = np.array(reply["masked"], np.uint64)
        place = site.study.names.index(site.name)
        return (masked - pair_masks(place, own, others, len(masked), self.procedure.transcript.encode())).astype(int)


class Draw(NamedTuple):
    exact: np.ndarray
    deviation: float


def recording(patch):
    """Keep what sites hand to the real sampler."""
    draws = []

    def sampler(exact, deviation):
        draws.append(Draw(exact, deviation))
        return add_discrete_gaussian(exact, deviation)

    patch.setattr(participant, "add_discrete_gaussian", sampler)
    return draws


def copy_of(consortium, folder):
    home = shutil.copytree(consortium.home, folder / "home")
    return replace(consortium, home=home, files=dict(consortium.files), sites={}, received=[])


def visits(classes):
    frame = make_patients((90, 30, 30))
    frame["patient"] = frame.index // 3
    frame["part"] = np.where(frame["patient"] % 4 == 0, "test", "train")
    frame["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.index * 3, "D")
    frame["risk"] = frame["age"] / 100
    if classes == 3:
        frame.loc[frame["age"] < 35, "ill"] = "unsure"
    return frame


ANALYSES = [
    {"kind": "describe", "by": "site", "columns": ["weight", "ward", "seen"]},
    {"kind": "estimate", "formula": "ill ~ weight * sex + seen", "adjust_for_site": True},
    {"kind": "estimate", "formula": "weight ~ age + ward", "family": "linear"},
    {"kind": "estimate", "formula": "age ~ weight + smoker", "family": "poisson"},
    {"kind": "estimate", "formula": "ill ~ weight + ward", "family": "hazards", "duration": "age"},
    {"kind": "survival", "duration": "age", "event": "smoker", "by": "ward"},
    {"kind": "validate", "score": "risk"},
]
STUDIES = [
    (2, {"thresholds": True}),
    (3, {"class_weights": True, "group_weights": True}),
    (2, {"release": [], "analyses": ANALYSES}),
]


@pytest.fixture(scope="module", params=STUDIES)
def agreed(request, tmp_path_factory):
    """A study of people that trusts nobody. No site has begun it."""
    classes, options = request.param
    roles = ROLES | {"person": "patient", "split": "part"}
    return Consortium.of(visits(classes), tmp_path_factory.mktemp("agreed"), roles, honest=1, **options)


@pytest.fixture
def consortium(tmp_path):
    return Consortium.of(make_patients(), tmp_path, honest=1)


def with_one_more_person(consortium, folder, rng):
    """North, with its present keys and one more person, whose rows may be wild."""
    twin = copy_of(consortium, folder)
    rows = pd.read_csv(twin.files["north"])
    person = rows.sample(rng.choice([1, 2, 9]), random_state=rng)
    person["patient"] = -1
    person["part"] = rng.choice(["train", "test"])
    person["weight"] = rng.choice([0, 313.3, -1e300, 1e12, np.nan], len(person))
    twin.files["north"] = folder / "north.csv"
    pd.concat([rows, person]).to_csv(twin.files["north"], index=False)
    return twin.start("north"), {"train": "training", "test": "held-out"}[person["part"].iloc[0]]


@settings(max_examples=8)
@given(forgeries, seeds)
def test_after_forged_totals_every_answer_is_bounded_noised_and_charged(agreed, tmp_path_factory, kinds, seed):
    consortium = copy_of(agreed, tmp_path_factory.mktemp("forged"))
    forger = Forger(consortium, kinds, seed)
    site = consortium.sites["north"]
    twin, part = with_one_more_person(consortium, tmp_path_factory.mktemp("twin"), np.random.default_rng(seed))
    moved = []
    noise = []
    precision = 0
    with pytest.MonkeyPatch.context() as patch:
        draws = recording(patch)
        while forger.procedure.sums:
            sums = forger.procedure.sums
            sent = np.split(forger.unmasked(site, site(forger.message)), np.cumsum(forger.procedure.sizes)[:-1])
            assert "masked" in twin(forger.message)
            for current, own, without, with_ in zip(sums, sent, draws[: len(sums)], draws[len(sums) :], strict=True):
                sensitivity = current.request.question.sensitivity
                moved.append(np.linalg.norm((with_.exact - without.exact) * UNIT) / sensitivity)
                assert with_.deviation == without.deviation
                noise.extend((own[: len(without.exact)] - without.exact) / without.deviation)
                if current.rows in ("all", part):
                    precision += (sensitivity / (without.deviation * UNIT)) ** 2
                else:
                    assert moved[-1] == 0
            assert site.journal.step_count == forger.message["step"]
            draws.clear()
            forger.advance()
    assert 0.1 < max(moved) <= 1
    assert site.failures == twin.failures == []
    assert np.mean(np.square(noise)) == pytest.approx(1, abs=7 * (2 / len(noise)) ** 0.5)
    assert PLDAccountant().compose(GaussianDpEvent(precision**-0.5)).get_epsilon(1e-5) <= 1
    assert site(forger.message) == {"received": True}
    assert ledger(site.folder)["epsilon"].tolist() == [1]


@settings(max_examples=60)
@given(forgeries, seeds)
def test_no_totals_make_the_procedure_fail_overspend_or_read_another_column(agreed, kinds, seed):
    greeting = Greeting(mask_key="", signature="", earlier=[])
    procedure = Procedure(agreed.study, dict.fromkeys(agreed.study.names, greeting), None)
    rng = np.random.default_rng(seed)
    shares = {"all": 0, "training": 0, "held-out": 0}
    while procedure.sums:
        for current in procedure.sums:
            shares[current.rows] += current.share
        for grid in getattr(procedure.sums[-1].request.question, "grids", ()):
            assert set(grid.columns) <= {"age", "weight", "smoker", "sex", "ward", "seen", "risk"}
        procedure.advance(FORGERIES[rng.choice(kinds)](rng, procedure.size).astype(np.int64).tolist())
    assert shares["all"] + max(shares["training"], shares["held-out"]) <= 1 + 1e-9
    json.dumps(procedure.released, allow_nan=False)


@settings(max_examples=4)
@given(seeds)
def test_sites_that_are_told_different_totals_open_no_sum_again(agreed, tmp_path_factory, seed):
    """Totals that differ in their last bits lead to the same questions, so the masks must depend on the totals."""
    consortium = copy_of(agreed, tmp_path_factory.mktemp("split"))
    told = {name: Forger(consortium, ["tiny"], seed + (name == "west")) for name in consortium.study.names}
    totals = []
    while all(forger.procedure.sums for forger in told.values()):
        replies = [consortium.sites[name](forger.message)["masked"] for name, forger in told.items()]
        totals.append(np.array(replies, np.uint64).sum(axis=0))
        for forger in told.values():
            forger.advance()
    assert np.abs(totals[0].astype(np.int64) * UNIT).max() < 1e4  # the first sum comes before any total
    assert looks_uniform(np.concatenate(totals[1:]))


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5), st.booleans()), min_size=15, max_size=30))
def test_replays_and_restarts_draw_no_noise_twice(agreed, tmp_path_factory, deliveries):
    """The coordinator has two histories, sends their messages in any order, and has the site restarted at will."""
    consortium = copy_of(agreed, tmp_path_factory.mktemp("replayed"))
    histories = []
    for seed in range(2):
        forger = Forger(consortium, seed=seed)
        histories.append([])
        for _ in range(7):
            histories[-1].append(forger.message)
            forger.advance()
    site = consortium.sites["north"]
    answers = {}
    with pytest.MonkeyPatch.context() as patch:
        draws = recording(patch)
        for history, step, restart in [(0, 0, False), (0, 1, False), *deliveries]:
            if restart or site.refusal:
                site = consortium.start("north")
            reply = site(histories[history][step])
            allowed = step == 0 or (history == 0 and step <= len(answers))
            assert ("masked" in reply) == allowed
            if allowed:
                assert answers.setdefault(step, reply) == reply
    assert len(answers) == site.journal.step_count
    assert len(draws) == sum(len(step["sums"]) for step in site.journal.steps)


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """North has answered two sums, and the third message is unsent."""
    consortium = Consortium.of(make_patients((40, 40, 40)), tmp_path_factory.mktemp("begun"), honest=1)
    return consortium, consortium.run_until(3)


def check_refused(begun, message):
    consortium, proper = begun
    site = consortium.start("north")
    reply = site(message)
    assert list(reply) == ["refusal"]
    assert isinstance(site.refusal, participant.Refusal)
    assert site(proper) == reply
    assert site.journal.step_count == 2
    assert pd.read_csv(site.folder / "sent.csv")["content"].iloc[-1] == f"Refusal: {reply['refusal']}"
    return reply["refusal"]


@given(st.sampled_from([None, "fbhelpers", "study", "step", "total", "transcript", "share"]), json_values)
def test_a_malformed_message_is_refused_and_costs_nothing(begun, field, value):
    if (field, value) != ("step", 3):
        check_refused(begun, begun[1] | {field: value} if field else value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"share": 1e-60}, "not one that the protocol has"),
        ({"question": {"Moments": {"bound": 0}}}, "not one that the protocol has"),
        ({"tally": "classes", "about": {}}, "not one that the protocol has"),
        ({"total": [2**63]}, "not one that the protocol has"),
        ({"total": [float("nan")]}, "not one that the protocol has"),
        ({"total": [1, 2]}, "does not fit"),
        ({"transcript": "another"}, "derives another question"),
        ({"step": 2}, "has been charged"),
        ({"step": 0}, "ledger has 2 steps"),
        ({"step": 5}, "ledger has 2 steps"),
        ({"step": RELEASED}, "before the last sum"),
    ],
)
def test_a_refusal_names_its_cause(begun, change, cause):
    assert cause in check_refused(begun, begun[1] | change)


@pytest.mark.parametrize("fault", [lambda question, own: 1 / 0, lambda question, own: np.full(question.size, np.nan)])
def test_a_sum_that_cannot_be_computed_gets_noise_alone(consortium, monkeypatch, tmp_path, fault):
    monkeypatch.setattr(Gradient, "answer", fault)
    draws = recording(monkeypatch)
    forger = Forger(consortium)
    site = consortium.sites["north"]
    noise = []
    while forger.procedure.sums:
        sent = forger.unmasked(site, site(forger.message))
        if isinstance(forger.procedure.sums[0].request.question, Gradient):
            noise.extend(sent * UNIT / forger.procedure.sums[0].site_deviation)
            assert not draws[-1].exact.any()
        forger.advance()
    assert np.mean(np.square(noise)) == pytest.approx(1, abs=7 * (2 / len(noise)) ** 0.5)
    site(forger.message)
    write_results(site, tmp_path / "report")
    assert len(SiteResults.load(tmp_path / "report/results.json").record["failures"]) == 17


def test_a_step_is_charged_before_a_row_is_read_and_no_other_takes_its_place(consortium, monkeypatch):
    def killed(question, own):
        raise KeyboardInterrupt

    first, second = Forger(consortium, seed=0), Forger(consortium, seed=1)
    for forger in (first, second):
        forger.lead_to(2, consortium.sites["north"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Histograms, "answer", killed)
        consortium.sites["north"](first.message)
    assert ledger(keys.site_folder(consortium.home, "north"))["sums"].tolist() == [2]
    assert "has been charged" in consortium.start("north")(second.message)["refusal"]
    assert "masked" in consortium.start("north")(first.message)


def test_a_site_s_report_has_the_epsilon_and_trust_of_its_own_study_file(consortium, tmp_path):
    forger = Forger(consortium)
    site = consortium.sites["north"]
    forger.lead_to(RELEASED, site)
    claimed = consortium.study.terms | {"epsilon": 0.01, "honest": 3}
    assert site(forger.message | {"terms": claimed}) == {"received": True}
    write_results(site, tmp_path / "report")
    study = SiteResults.load(tmp_path / "report/results.json").released.study
    assert (study.epsilon, study.honest) == (1, 1)
    assert 0.88 < fb.Predictor.load(tmp_path / "report/model.json").privacy["epsilon"] < 0.89


def test_mask_keys_are_erased_when_the_study_ends(consortium):
    consortium.run_until(RELEASED)
    secrets = [site.journal["start"]["mask_key"].encode() for site in consortium.sites.values()]

    def kept():
        files = [path.read_bytes() for path in consortium.home.rglob("*") if path.is_file()]
        return [secret for secret in secrets if any(secret in content for content in files)]

    assert kept() == secrets
    consortium.run()
    assert kept() == []
