"""Readers for the named datasets' own file formats. Each returns the rows with their upstream meaning."""

import gzip
import re
import tarfile
import zipfile
from collections.abc import Sequence
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
import pandas as pd

_COVER_TYPES = (
    "Spruce/Fir",
    "Lodgepole Pine",
    "Ponderosa Pine",
    "Cottonwood/Willow",
    "Aspen",
    "Douglas-fir",
    "Krummholz",
)
COVTYPE_INPUTS = [
    *("elevation", "aspect", "slope", "water_horizontal", "water_vertical", "road_distance"),
    *("shade_9am", "shade_noon", "shade_3pm", "fire_distance"),
    *(f"wilderness_{number}" for number in range(1, 5)),
    *(f"soil_{number}" for number in range(1, 41)),
]
HEART = [
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
    "slope",
    "ca",
    "thal",
]
VOCABULARY = 1_000
_LARGE_PART = 1_000  # words
_CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def _read_zipped_csv(path: Path, name: str, **options: object) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive, archive.open(name) as file:
        return pd.read_csv(file, na_values="?", keep_default_na=False, low_memory=False, **options)


def covtype(paths: Sequence[Path]) -> pd.DataFrame:
    frame = pd.read_csv(paths[0], header=None, dtype="int16").set_axis([*COVTYPE_INPUTS, "cover"], axis=1)
    return frame.assign(cover=pd.Categorical.from_codes(frame["cover"] - 1, _COVER_TYPES))


def diabetes(paths: Sequence[Path]) -> pd.DataFrame:
    """Read the hospital stays. Only "?" is a missing value, and "None" means that a test was not taken."""
    diagnoses_as_text = dict.fromkeys(["diag_1", "diag_2", "diag_3"], str)
    frame = _read_zipped_csv(paths[0], "dataset_diabetes/diabetic_data.csv", dtype=diagnoses_as_text)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def postures(paths: Sequence[Path]) -> pd.DataFrame:
    frame = _read_zipped_csv(paths[0], "Postures.csv")
    return frame[frame["Class"] != 0].reset_index(drop=True)  # upstream's first row is all zeros


def heart(paths: Sequence[Path]) -> pd.DataFrame:
    frames = [
        pd.read_csv(path, header=None, na_values="?", dtype=float).assign(hospital=path.name.split(".")[1])
        for path in paths
    ]
    frame = pd.concat(frames, ignore_index=True).set_axis([*HEART, "disease", "hospital"], axis=1)
    frame[["trestbps", "chol"]] = frame[["trestbps", "chol"]].replace(0, np.nan)
    return frame.assign(
        sex=frame["sex"].map({0: "female", 1: "male"}), disease=np.where(frame["disease"] > 0, "yes", "no")
    )


def stroke(paths: Sequence[Path]) -> pd.DataFrame:
    """Read the trial's file, which ships with the package."""
    with as_file(files("fbhelpers.data.named") / "embedded" / "ist.csv.gz") as path:
        return pd.read_csv(path, dtype={"HOSPNUM": str})


def stroke_outcomes(paths: Sequence[Path]) -> pd.DataFrame:
    with as_file(files("fbhelpers.data.named") / "embedded" / "ist-outcomes.csv.gz") as path:
        return pd.read_csv(path)


def shakespeare(paths: Sequence[Path]) -> pd.DataFrame:
    """Read the plays, in which a paragraph is a speaker's name and a speech.

    A word's id is 0 before its speech begins, 1 if it is unknown, and from 2 on its rank by frequency.
    """
    paragraphs = pd.Series(re.split(r"\n\s*\n", paths[0].read_text("utf-8-sig")))
    speeches = paragraphs.str.extract(r"(?P<speaker>.+):\s*\n(?P<text>[\s\S]+)").dropna().reset_index(drop=True)
    words = speeches["text"].str.lower().str.findall(r"[a-z]+(?:'[a-z]+)*").explode().dropna()
    if words.empty:
        raise ValueError("it has no speeches")
    vocabulary = pd.Index(["<unknown>", *words.value_counts(sort=False).nlargest(VOCABULARY).index])
    codes = pd.Series(vocabulary.get_indexer(words).clip(0), words.index)
    ids = (codes + 1).groupby(level=0)
    speaker = speeches["speaker"].str.title()[words.index]
    columns = {
        "last_but_one": ids.shift(2, fill_value=0),
        "last": ids.shift(1, fill_value=0),
        "word": pd.Categorical.from_codes(codes, vocabulary),
        "speech": words.index,
        "speaker": speaker,
        "part": np.where(speaker.map(speaker.value_counts()) < _LARGE_PART, "small", "large"),
    }
    return pd.DataFrame(columns).reset_index(drop=True)


def _images(pixels: np.ndarray, labels: object) -> pd.DataFrame:
    return pd.DataFrame(pixels, columns=[f"pixel{index}" for index in range(pixels.shape[1])]).assign(label=labels)


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    data = gzip.decompress(path.read_bytes())
    if data[:4] != bytes([0, 0, 8, dimensions]):
        raise ValueError(f"{path.name} is not an IDX file of {dimensions} dimensions")
    shape = np.frombuffer(data, ">i4", count=dimensions, offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions).reshape(shape)


def mnist(paths: Sequence[Path]) -> pd.DataFrame:
    """Read the digits from `paths`, which alternate between images and their labels."""
    pixels = np.concatenate([_read_idx(path, 3) for path in paths[0::2]])
    labels = np.concatenate([_read_idx(path, 1) for path in paths[1::2]])
    return _images(pixels.reshape(len(pixels), 28 * 28), labels.astype(int))


def cifar10(paths: Sequence[Path]) -> pd.DataFrame:
    """Read the binary batches, in which a record is a label and then 32 × 32 bytes each of red, green and blue."""
    with tarfile.open(paths[0]) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive if member.name.endswith(".bin"))
        batches = {name: file.read() for name, file in files if file}
    records = np.frombuffer(b"".join(batches[name] for name in sorted(batches)), np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    return _images(records[:, 1:], pd.Categorical.from_codes(records[:, 0], _CIFAR_CLASSES))
