"""Small inputs that ask for too much are refused at once. All run in one process, under a cap on memory and time."""

import json
import resource
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from processes import TESTS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("limits")]
HUGE = 10**12
REFUSALS = {
    "fb.load('bomb.parquet', target='y')": "unpacked bytes",
    "fb.load('far.xlsx', target='y')": "limit is",
    "fb.load('bomb.zip', target='y')": "limit is",
    "read_parameter_file('deep.yaml', Path())": "nested over 20 levels",
    "read_parameter_file('aliases.yaml', Path())": "aliases",
    "fb.Parameters.of({'recode': '[' * 5000})": "recode",
    "fb.Predictor.load('deep.json')": "nested too deeply",
    "fb.Parameters.of({'seeds': list(range(100_000))})": "seeds",
    "fb.sweep(table, 'iid', [None], range(100_000))": "seeds",
    f"fb.sweep(table, 'iid', [None], range({HUGE}))": "seeds",
    "fb.sweep(table, ['iid', 'normal'], [1, 2, 3], range(10_000))": "runs",
    f"fb.sweep(table, 'iid', [None], [0], jobs={HUGE})": "jobs",
    f"fb.valuate(federation, shapley={HUGE})": "shapley",
    f"fb.train(federation, rounds={HUGE})": "rounds",
    f"fb.train(federation, 'tuned', epsilon=1.0, rounds={HUGE})": "rounds",
    f"fb.train(federation, epochs={HUGE})": "epochs",
    "fb.train(federation, epsilon=1.0, rounds=1_000_000, epochs=10_000)": "rounds or epochs",
    "fb.train(federation, hidden=[100_000, 100_000])": "hidden",
    f"fb.train(federation, hidden=[{HUGE}])": "hidden",
    "fb.train(federation, hidden=[2] * 100_000)": "hidden",
    f"fb.federate(table, clients={HUGE})": "clients",
    f"fb.cohorts(table, {HUGE})": "100,000",
    **{
        f"fb.Parameters.of({{{name!r}: {HUGE}}})": name
        for name in ("shapley", "streams", "jobs", "cohorts", "canaries")
    },
}
PROBE = """
import json, sys
from pathlib import Path
import fbhelpers as fb, samples
from fbhelpers.experiments.presets import read_parameter_file
table = samples.make_table()
federation = fb.federate(table)
for call in json.load(sys.stdin):
    try:
        eval(call)
        said = "accepted"
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
    print(json.dumps([call, said]), flush=True)
"""


def write_files(folder):
    text = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 100_000])
    bomb = pa.table({"y": np.arange(50_000) % 2, "text": text})
    pq.write_table(bomb, folder / "bomb.parquet", compression="zstd", store_schema=False)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "y", 1
    book.save(folder / "far.xlsx")
    with zipfile.ZipFile(folder / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", "x,y\n" + "1,0\n" * 6_000_000)
    (folder / "deep.yaml").write_text("seeds: " + "[" * 5000 + "]" * 5000)
    levels = "".join(f"a{at + 1}: &a{at + 1} [{', '.join([f'*a{at}'] * 9)}]\n" for at in range(9))
    (folder / "aliases.yaml").write_text(f"a0: &a0 [x]\n{levels}seeds: *a9\n")
    (folder / "deep.json").write_text("[" * 200_000)


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))  # only keeps a broken check from hanging the tests


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    write_files(folder)
    code = f"import os, sys; sys.path.insert(0, {str(TESTS)!r}); os.environ['FBHELPERS_CACHE'] = 'store'\n{PROBE}"
    calls = json.dumps(list(REFUSALS))
    done = subprocess.run(
        [sys.executable, "-c", code], input=calls, cwd=folder, preexec_fn=cap, capture_output=True, text=True
    )
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("call", REFUSALS)
def test_too_much_is_refused_in_a_few_lines(answers, call):
    assert answers[call].startswith("InputError")
    assert REFUSALS[call] in answers[call]
    assert len(answers[call]) < 500
