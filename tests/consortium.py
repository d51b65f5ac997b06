"""A consortium in one process: real keys, ledgers and masks, with the messages handed over as JSON."""

import json
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report_checks import check_pages, visible_text
from scipy.special import expit
from scipy.stats import chisquare

from fbhelpers.analyses.release.questions import UNIT
from fbhelpers.analyses.release.release import predictor_of, run_release, sites_of, study_of
from fbhelpers.cli.sites.options import write_report
from fbhelpers.data.loading import read
from fbhelpers.sites import keys
from fbhelpers.sites.budget import Budget, set_budget, stored_budget
from fbhelpers.sites.conducting import Conductor
from fbhelpers.sites.drafting import StudyParameters, draft
from fbhelpers.sites.messages import Greeting
from fbhelpers.sites.own_results import write_results
from fbhelpers.sites.participant import Participant
from fbhelpers.sites.procedure import Procedure
from fbhelpers.sites.records import Journal, write_record
from fbhelpers.sites.released import StudyResults
from fbhelpers.sites.site_file import read_site_file
from fbhelpers.sites.study_file import StudyFile

ROLES = {"target": "ill", "group": "sex", "client": "site"}
PLANTED = {"weight": 313.3717, "ward": "Zzyzx isolation"}


def make_patients(sizes=(400, 300, 200), seed=0):
    rng = np.random.default_rng(seed)
    rows = sum(sizes)
    names = ["north", "south", "west"] if len(sizes) == 3 else [f"s{at:03}" for at in range(len(sizes))]
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows),
            "weight": rng.normal(78, 12, rows).round(1),
            "smoker": rng.integers(0, 2, rows),
            "sex": rng.choice(["F", "M"], rows),
            "ward": rng.choice(["heart", "lung", "general"], rows),
            "site": np.repeat(names, sizes),
        }
    )
    risk = expit((frame["age"] - 60) / 8 + frame["smoker"] + (frame["ward"] == "lung") - 1)
    return frame.assign(ill=np.where(rng.random(rows) < risk, "yes", "no"))


def with_planted_row(frame):
    frame = frame.copy()
    frame.loc[0, list(PLANTED)] = list(PLANTED.values())
    return frame


def fixed_noise(exact, deviation):
    return exact + np.random.default_rng(len(exact)).normal(0, deviation, len(exact)).round().astype(np.int64)


def changed(study, **fields):
    return StudyFile.of(study.terms | fields)


def with_keys(study, home):
    home.mkdir(exist_ok=True)
    for name in study.sites:
        keys.make_site_key(home, name, home)
    keys.make_certificate(home, [], home)
    return keys.with_keys(study, home)


@dataclass
class Consortium:
    study: object
    home: Path
    files: dict
    sites: dict = field(default_factory=dict)
    received: list = field(default_factory=list)

    @classmethod
    def of(cls, frame, folder, roles=ROLES, budget=100, **settings):
        """The sites share a home. Each that has no budget yet gets `budget`, unless that is None."""
        table = read(frame, roles)
        study = with_keys(draft(table, StudyParameters.of(settings)), folder / "home")
        for name in study.sites:
            site = keys.site_folder(folder / "home", name)
            if budget and not stored_budget(site):
                set_budget(site, Budget(budget))
        files = {name: folder / f"{study.name} {name}.csv" for name in study.sites}
        for name, rows in frame.groupby(roles["client"], observed=True):
            rows.drop(columns=roles["client"]).to_csv(files[name], index=False)
        return cls(study, folder / "home", files)

    def start(self, name, budget=None, study=None, allow_exact=True, without=()):
        study = study or self.study
        data = read_site_file(self.files[name], study, {})
        self.sites[name] = Participant(study, name, data, self.home, budget, allow_exact, without)
        return self.sites[name]

    def exchange(self, message, names):
        for name in names:
            site = self.sites.get(name) or self.start(name)
            reply = json.loads(json.dumps(site(json.loads(json.dumps(message)))))
            self.received.append((name, message, reply))
            yield name, reply

    def run(self, exchange=None, without=()):
        conductor = Conductor(self.study, self.home, lambda line: None, without)
        conductor.conduct(exchange or self.exchange)
        conductor.deliver(exchange or self.exchange)
        return StudyResults(conductor.released)

    def run_until(self, step, without=()):
        """Returns the message of that step, which no site has seen."""

        def stopping(message, names):
            if message["step"] == step:
                raise KeyboardInterrupt(message)
            return self.exchange(message, names)

        with pytest.raises(KeyboardInterrupt) as stop:
            self.run(stopping, without)
        return stop.value.args[0]


def in_process_model(table, study, home):
    """`fb.release`'s own steps with `fixed_noise` and 80% of ρ, on the rows that the sites trained on."""
    used = np.zeros(len(table), bool)
    for at, name in enumerate(table.owners.names):
        secret = int(Journal.of(keys.site_folder(home, name), study)["start"]["split_secret"], 16)
        rows = np.flatnonzero(table.owners.codes == at)
        used[rows] = np.random.default_rng(secret).random(len(rows)) >= study.held_out
    clients = {table.client: {"type": "category", "levels": table.owners.names}}
    table = read(table.frame, {"schema": study.as_schema.but(client=table.client, columns=study.columns | clients)})
    public = replace(study_of(table, study.epsilon, thresholds=study.thresholds), budget_share=0.8)
    return predictor_of(public, run_release(public, sites_of(table, public, fixed_noise, used)))


def looks_uniform(numbers):
    """Every byte of the 64, and the top one by itself. A false failure takes a chance of 1e-9."""
    octets = np.asarray(numbers, "<u8").view(np.uint8)
    return all(chisquare(np.bincount(some, minlength=256)).pvalue > 5e-10 for some in (octets, octets[7::8]))


def check_masked(steps):
    """From the coordinator's records: each site's numbers, what a reused mask would leave, and a partial sum."""
    replies = [{site: np.array(numbers, np.uint64) for site, numbers in step["masked"].items()} for step in steps]
    sites = list(replies[0])
    for site in sites:
        own = [reply[site] for reply in replies]
        assert looks_uniform(np.concatenate(own))
        alike = [one - other for one, other in pairwise(own) if len(one) == len(other)]
        assert looks_uniform(np.concatenate(alike))
        assert looks_uniform(np.concatenate([sum(reply[one] for one in sites if one != site) for reply in replies]))
    assert not looks_uniform(np.concatenate([sum(reply.values()) for reply in replies]))


def readable_by_others(*folders):
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    assert len(paths) > len(folders)
    return [path for path in paths if path.stat().st_mode & 0o077]


def check_nothing_planted(*places):
    files = [path for place in places for path in (place.rglob("*") if place.is_dir() else [place]) if path.is_file()]
    assert len(files) > 20
    for path in files:
        assert not [value for value in (b"313.37", b"Zzyzx", b"zzyzx") if value in path.read_bytes()], path


def coordinator_steps(consortium):
    return Journal.of(keys.coordinator_folder(consortium.home), consortium.study).steps


def opened_sums(consortium):
    """Each sum's question and total, from the coordinator's records."""
    steps = coordinator_steps(consortium)
    greetings = {site: Greeting(**greeting) for site, greeting in steps[0]["message"]["greetings"].items()}
    procedure = Procedure(consortium.study, greetings, None)
    for step in steps:
        total = np.array(list(step["masked"].values()), np.uint64).sum(axis=0).astype(np.int64)
        questions = [one.request.question for one in procedure.sums]
        yield from zip(questions, np.split(total * UNIT, np.cumsum(procedure.sizes)[:-1]), strict=True)
        procedure.advance(total.tolist())


def rendered(party, study, out):
    write_report(party, study, out)
    check_pages(out)
    return visible_text(out / "index.html")


def coordinator_report(figures, folder):
    out = folder / "report"
    out.mkdir()
    write_record(out / "released.json", figures.record)
    return rendered("coordinator", figures.study, out)


def site_report(consortium, name, folder):
    write_results(consortium.sites[name], folder / name)
    return rendered("site", consortium.study, folder / name)
