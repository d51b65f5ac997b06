"""The tuned recipe and the remedies on the thesis's IID federation: test scores, as means over seeds 0 to 4."""

import fbhelpers as fb
from fbhelpers.analysis import frontier
from fbhelpers.display import tables
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.remedies import run_remedies

EPSILONS = [0.1, 0.2, 1.0]


def main() -> None:
    for name in ("adult", "adult-full"):
        table = fb.load(name)
        study = run_remedies(Parameters(epsilons=EPSILONS), table)
        scores = frontier.scores(study.keys, study.outcomes, table, frontier.Sides.of(table, "sex"))
        means = frontier.means(scores, "test").sort_index(level="epsilon", sort_remaining=False)
        print(f"\n{name}\n\n| ε | Recipe | {' | '.join(means)} |\n{'| --- ' * (2 + means.shape[1])}|")
        for (epsilon, remedy), row in means.iterrows():
            print(f"| {epsilon:g} | {remedy} | {' | '.join(tables.number(value, 4) for value in row)} |")


if __name__ == "__main__":
    main()
