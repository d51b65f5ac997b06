"""`fbhelpers site --check`: how a site's file reads, and what the study would have it send. It sends nothing."""

import secrets
import textwrap
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.questions import UNIT, Bands, Labels, Margins, Size
from fbhelpers.analyses.release.site import MOST_SUMS, Request, Site, site_step
from fbhelpers.data.table import label_text
from fbhelpers.errors import counted
from fbhelpers.sites.describing import QUESTIONS
from fbhelpers.sites.parts import Parts, Sum
from fbhelpers.sites.site_file import SiteFile
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import TallyQuestion, model_share, placeholder, tallies_of

_MADE_UP_TOTAL = 100_000


def _describe_values(values: pd.Series) -> str:
    if values.isna().all():
        return ""
    if isinstance(values.dtype, pd.CategoricalDtype):
        counts = values.value_counts()
        return ", ".join(f"{label} ({count:,})" for label, count in counts[counts > 0].head(6).items())
    return f"{label_text(values.min())} to {label_text(values.max())}"


def _describe_columns(study: StudyFile, rows: OwnRows) -> str:
    kinds = dict.fromkeys(filter(None, [study.target]), "target") | {
        name: column.type for name, column in study.columns.items()
    }
    width = max(map(len, kinds))
    return "\n".join(
        f"  {name:{width}}  {kind:8}  {rows.frame[name].isna().sum():>6,} missing  {_describe_values(rows.frame[name])}"
        for name, kind in kinds.items()
    )


def _rehearsed(steps: Generator[list[Sum], Any, object]) -> Iterator[Sum]:
    """Derive sums from made-up totals. An analysis asks questions of the same sizes whatever the totals are."""
    with suppress(StopIteration), np.errstate(all="ignore"):
        sums = next(steps)
        while True:
            yield from sums
            sums = steps.send([np.full(one.request.size, round(_MADE_UP_TOTAL / UNIT)) for one in sums])


def _listed(study: StudyFile, sums: Iterable[Sum]) -> Iterator[str]:
    by_content: dict[str, list[Sum]] = {}
    for one in sums:
        by_content.setdefault(one.content, []).append(one)
    for content, asked in by_content.items():
        questions = []
        for (text, size), times in Counter((str(one.request.question), one.request.size) for one in asked).items():
            questions.append(f"{text} ({counted(size, 'number')}{f', {times} times' if times > 1 else ''})")
        numbers = counted(sum(one.request.size for one in asked), "number")
        share = f", with {sum(one.share for one in asked):.0%} of the budget" if study.epsilon else ""
        at_most = "at most " if study.is_exact else ""  # a regression stops once it has converged
        yield f"{content}: {at_most}{numbers} of {asked[0].rows} rows{share}. They are {'; then '.join(questions)}."


def _messages(study: StudyFile) -> Iterator[str]:
    yield "A public key for the masks, signed with this site's key, and which earlier studies the site has finished."
    if study.has_model:
        kinds = "; ".join(text[0].lower() + text[1:] for text in _model_questions(study))
        yield (
            f"Up to {MOST_SUMS} sums for the model, and a few more if a site leaves, from training rows, "
            f"with {model_share(study):.0%} of the budget: "
            f"{kinds}. Their sizes follow from the totals so far. Only their totals over all sites can be read."
        )
    for name, tally in tallies_of(study).items():
        question = TallyQuestion(study, name, placeholder(study))
        size, reader = counted(question.size, "count"), "Only the totals can be read"
        if tally.by_site:
            size = f"{question.size * len(study.sites):,} numbers, which are zeros for the other sites and {size}"
            reader = "All parties can read this site's counts"
        yield (
            f"{tally.what}: {size} of {tally.rows} rows, with {tally.share * study.shares[-1]:.0%} of the budget. "
            f"{reader}, each with noise of deviation {question.deviation:.3g}."
        )
    yield from _listed(study, _rehearsed(Parts(study).validation({})))
    yield from _listed(study, _rehearsed(Parts(study).analyses()))
    yield "A receipt for the results."


def _model_questions(study: StudyFile) -> list[str]:
    """Describe the kinds of question that training this study's model asks."""
    is_asked: dict[type, bool] = {
        Labels: study.class_weights or study.group_weights,
        Bands: not study.class_weights,
        Margins: study.thresholds,
    }
    return [text for question, text in QUESTIONS.items() if is_asked.get(question, True)]


def _example(study: StudyFile, name: str, rows: OwnRows) -> str:
    """Show one of the site's counts exactly, with noise, and masked."""
    if "classes" in tallies_of(study):
        tally = TallyQuestion(study, "classes", {})
        request, trust, subject = tally.request, tally.trust, "each class"
    else:
        request, trust, subject = Request(Size(), 0.01), study.for_release(), "its rows"
    noised = site_step(Site(trust, rows), request)
    mask = np.frombuffer(secrets.token_bytes(8 * len(noised)), np.uint64)
    stages = {
        "exact" if study.is_exact else "exact, which stays here": request.question.answer(rows).round(1),
        **({} if study.is_exact else {"with noise": (noised * UNIT).round(1)}),
        "masked, as it leaves": noised.astype(np.uint64) + mask,
    }
    lines = [f"For example, {name}'s count of {subject}:"]
    for stage, values in stages.items():
        lines.append(f"  {stage:25}{', '.join(map(label_text, values))}")
    return "\n".join(lines)


def _bullets(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, 110, initial_indent="  - ", subsequent_indent="    ") for line in lines)


def preview(study: StudyFile, name: str, data: SiteFile) -> str:
    people = f" of {len(data.rows.people.sizes):,} people" if study.person else ""
    guarantee = f"{study.guarantee} No row and no category's name leaves."
    if study.has_model:
        guarantee += (
            " Nor does a score of this site's own models, or its personalised model. Training rows and held-out rows "
            "each spend the model's whole share, since a row is only one of the two."
        )
    noised = "exact" if study.is_exact else "noised"
    parts = [
        f"The file fits the study {study.title}. It has {counted(len(data.rows.targets), 'row')}{people}:",
        _describe_columns(study, data.rows),
    ]
    if data.warnings:
        parts += ["Take care:", _bullets(data.warnings)]
    parts += [
        f"The site would send this, and nothing else. Every number is {noised}, and then masked:",
        _bullets(list(_messages(study))),
        textwrap.fill(guarantee, 110),
        _example(study, name, data.rows),
    ]
    return "\n\n".join(parts)
