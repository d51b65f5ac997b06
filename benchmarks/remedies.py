"""The tuned recipe and the remedies on the thesis's IID federation: test scores, as means over seeds 0 to 4."""

import fbhelpers as fb
from fbhelpers.chapters.remedies import analysis
from fbhelpers.report import tables

EPSILONS = [0.1, 0.2, 1.0]


def main() -> None:
    for name in ("adult", "adult-full"):
        table = fb.load(name)
        remedies = {analysis.THESIS: {"recipe": "thesis"}, analysis.TUNED: {}, **analysis.REMEDIES}
        settings = {"recipe": "tuned", "rounds": 100, "evaluate_every": 20}
        runs = fb.sweep(table, ["iid"], EPSILONS, range(5), variants={"remedy": remedies}, details=True, **settings)
        scores = analysis.remedy_scores(runs, analysis.ComparedGroups.of(table, "sex"))
        means = analysis.means(scores, "test").sort_index(level="epsilon", sort_remaining=False)
        print(f"\n{name}\n\n| ε | Recipe | {' | '.join(means)} |\n{'| --- ' * (2 + means.shape[1])}|")
        for (epsilon, remedy), row in means.iterrows():
            print(f"| {epsilon:g} | {remedy} | {' | '.join(tables.number(value, 4) for value in row)} |")


if __name__ == "__main__":
    main()
