"""Each named dataset: where it comes from, how it is read, and the roles of its columns."""

import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fbhelpers.data.named import formats
from fbhelpers.data.named.adult import read_adult
from fbhelpers.data.named.downloads import Remote, fetch
from fbhelpers.data.reading.files import UNPACKING_ERRORS
from fbhelpers.errors import InputError, listing


@dataclass(frozen=True)
class Dataset:
    """A dataset that `fb.load` knows by name.

    Attributes:
        reader: Reads the rows from the downloaded files.
        remotes: The files to download.
        rows: The size of the whole dataset.
        credit: Its authors and its licence.
        options: Its defaults for `fb.load`.
        treatment: What the reader does to the rows, for the table's account.
        image: Channels, height and width, if the inputs are pixels.
    """

    reader: Callable[[Sequence[Path]], pd.DataFrame]
    remotes: Sequence[Remote]
    rows: int
    credit: str
    options: Mapping[str, Any]
    treatment: str = ""
    image: tuple[int, int, int] | None = None

    def read(self, name: str) -> pd.DataFrame:
        paths = fetch(name, self.remotes)
        try:
            return self.reader(paths)
        except (*UNPACKING_ERRORS, tarfile.TarError, OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{listing(path.name for path in paths)} in {paths[0].parent} cannot be read as {name} ({error}). "
                "Replace what is damaged, or delete it to have it downloaded again."
            ) from None


def _adult(name: str, columns: str) -> Dataset:
    return Dataset(
        lambda _: read_adult(name),
        [],
        46_033,
        "Becker and Kohavi, UCI Machine Learning Repository, CC BY 4.0",
        {"target": "income", "group": ["sex", "race"]},
        f"Both of UCI's files, less the 2,809 rows that lack a workclass or an occupation, with {columns}.",
    )


_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_MNIST = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
_HEART = {
    "processed.cleveland.data": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
    "processed.hungarian.data": "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796",
    "processed.switzerland.data": "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
    "processed.va.data": "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f",
}
_COVTYPE = "614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771"
_CIFAR = "cifar-10-binary.tar.gz"
_STROKE = "Sandercock, Niewada and Członkowska, International Stroke Trial database, doi 10.7488/ds/104, ODC-By"
_PLAYS = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
_POOLED = "Upstream's training and test images are pooled, and split like any other table."

DATASETS = {
    "adult": _adult("adult", "the columns that make the thesis's 38 inputs"),
    "adult-full": _adult("adult-full", "every column but fnlwgt"),
    "covtype": Dataset(
        formats.covtype,
        [Remote("covtype.data.gz", "https://ndownloader.figshare.com/files/5976039", f"sha256:{_COVTYPE}")],
        581_012,
        "Blackard, UCI Machine Learning Repository, CC BY 4.0",
        {"target": "cover", "types": dict.fromkeys(formats.COVTYPE_INPUTS, "number")},
    ),
    "diabetes": Dataset(
        formats.diabetes,
        [Remote("dataset_diabetes.zip", f"{_UCI}/00296/dataset_diabetes.zip", None)],
        101_766,
        "Clore, Cios, DeShazo and Strack, UCI Machine Learning Repository, CC BY 4.0",
        {"target": "readmitted", "group": ["race", "gender"], "person": "patient_nbr"},
        "A row is one hospital stay, and a patient may have several. “?” is a missing value, and “None” is a "
        "category: the test was not taken.",
    ),
    "postures": Dataset(
        formats.postures,
        [Remote("Postures.zip", f"{_UCI}/00405/Postures.zip", None)],
        78_095,
        "Gardner et al., UCI Machine Learning Repository, CC BY 4.0",
        {"target": "Class", "client": "User"},
        "A first row of zeros, which upstream has as a placeholder, is skipped.",
    ),
    "mnist": Dataset(
        formats.mnist,
        [
            Remote(name, f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}", f"md5:{md5}")
            for name, md5 in _MNIST.items()
        ],
        70_000,
        "LeCun, Cortes and Burges, CC BY-SA 3.0",
        {"target": "label"},
        _POOLED,
        image=(1, 28, 28),
    ),
    "cifar10": Dataset(
        formats.cifar10,
        [Remote(_CIFAR, f"https://www.cs.toronto.edu/~kriz/{_CIFAR}", "md5:c32a1d4ab5d03f1284b67883e8d87530")],
        60_000,
        "Krizhevsky, Nair and Hinton",
        {"target": "label"},
        _POOLED,
        image=(3, 32, 32),
    ),
    "shakespeare": Dataset(
        formats.shakespeare,
        [Remote("input.txt", _PLAYS, "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed")],
        194_012,
        "Shakespeare, in Karpathy's selection, MIT",
        {
            "target": "word",
            "person": "speech",
            "group": ["part"],
            "drop": ["speech", "speaker", "part"],
            "types": {"last": "token", "last_but_one": "token", "word": "verbatim"},
        },
        f"A row is a word, with the two before it in its speech. The {formats.VOCABULARY:,} commonest words are known. "
        "They were counted in the whole text, which no ε covers.",
    ),
    "heart": Dataset(
        formats.heart,
        [Remote(name, f"{_UCI}/heart-disease/{name}", f"sha256:{sha}") for name, sha in _HEART.items()],
        920,
        "Janosi, Steinbrunn, Pfisterer and Detrano, UCI Machine Learning Repository, CC BY 4.0",
        {
            "target": "disease",
            "group": ["sex"],
            "client": "hospital",
            "types": dict.fromkeys(["cp", "restecg", "slope", "thal"], "category"),
        },
        "One file per hospital. Any diagnosis above 0 counts as disease. A cholesterol or blood pressure of 0 is a "
        "missing value.",
    ),
    "stroke": Dataset(
        formats.stroke,
        [],
        19_285,
        _STROKE,
        {"target": "dead_or_dependent", "group": ["SEX"], "client": "COUNTRY", "drop": ["HOSPNUM"]},
        "The patients whose outcome at six months is known, with the columns that were recorded at randomisation.",
    ),
    "stroke-outcomes": Dataset(
        formats.stroke_outcomes,
        [],
        19_435,
        _STROKE,
        {"client": "COUNTRY"},
        "All patients, with the days to death or to the last contact, and the trial's own predicted risk, EXPDD.",
    ),
}
