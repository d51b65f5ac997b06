"""How the time of SMOTE grows with a client's rows. It reads FBHELPERS_DATA."""

import time

import fbhelpers as fb
from fbhelpers.data import blocks

SIZES = (4_500, 45_000)


def seconds(federation: fb.Federation, method: str) -> float:
    start = time.process_time()
    fb.resample(federation, method)
    return time.process_time() - start


def main() -> None:
    print("| Data | Method | Search | 10 times the rows take | Seconds |\n| --- | --- | --- | --- | --- |")
    in_blocks = blocks.BLOCK_ROWS
    for name in ("adult-full", "covtype"):
        small, large = (fb.federate(fb.load(name, sample=rows), clients=1) for rows in SIZES)
        seconds(small, "smote-tomek")
        for method in ("smote", "smote-tomek"):
            for search, blocks.BLOCK_ROWS in (("exact", 10**9), ("blocks", in_blocks)):
                few, many = min(seconds(small, method) for _ in range(3)), seconds(large, method)
                print(f"| {name} | `{method}` | {search} | {many / few:.0f} times as long | {many:.1f} |", flush=True)


if __name__ == "__main__":
    main()
