"""The default monitor's false alarms and detections on Adult, over seeds that were not used to set its thresholds."""

import fbhelpers as fb
from fbhelpers.chapters.drift.analysis import USUAL_SIZES, Case, detection_rates, run_cases
from fbhelpers.drift.streams import KINDS, Drift, Simulator

SEEDS = range(150)


def main() -> None:
    simulator = Simulator.of(fb.load("adult"))
    drifts = [Drift(), *(Drift(kind, USUAL_SIZES[kind]) for kind in KINDS)]
    for epsilon in (None, 1.0):
        found = detection_rates(run_cases(simulator, [Case(drift, epsilon=epsilon) for drift in drifts], SEEDS))
        print(f"\nε = {epsilon}\n\n| Detector | False alarms | {' | '.join(KINDS)} |\n{'| --- ' * 5}|")
        for detector, rows in found.groupby("detector", sort=False):
            quiet, *changed = rows.itertuples()
            cells = [f"{row.prompt:.0%} / {row.right_client:.0%}" for row in changed]
            print(f"| `{detector}` | {quiet.false_alarm:.1%} | {' | '.join(cells)} |")
        default = found[found["detector"] == "default"].drop(columns=["shape", "scope", "detector"])
        print(f"\n{default.round(3).to_string(index=False)}")
        smaller = [Drift(kind, USUAL_SIZES[kind] * factor) for kind in ("label", "concept") for factor in (0.4, 0.7)]
        found = detection_rates(run_cases(simulator, [Case(drift, epsilon=epsilon) for drift in smaller], SEEDS[:100]))
        print(
            found.loc[found["detector"] == "default", ["kind", "size", "prompt", "detected", "runs"]].to_string(
                index=False
            )
        )


if __name__ == "__main__":
    main()
