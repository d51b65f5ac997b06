"""The tuned recipe and the remedies on the thesis's IID federation: test scores, as means over seeds 0 to 4."""

import fbhelpers as fb
from fbhelpers.analyses.remedies.recipes import REMEDIES

EPSILONS = [0.1, 0.2, 1.0]


def main() -> None:
    remedies = {"thesis recipe": {"recipe": "thesis"}, "tuned": {}, **REMEDIES}
    settings = {"recipe": "tuned", "rounds": 100, "evaluate_every": 20}
    for name in ("adult", "adult-full"):
        table = fb.load(name)
        runs = fb.sweep(table, ["iid"], EPSILONS, range(5), variants={"remedy": remedies}, details=True, **settings)
        scores = fb.remedies.Scorecard(table, gap="sex").scores(runs)
        means = scores.query("part == 'test'").pivot_table("value", ["epsilon", "remedy"], "measure", sort=False)
        means = means.sort_index(level="epsilon", sort_remaining=False)
        print(f"\n{name}\n\n| ε | Recipe | {' | '.join(means)} |\n{'| --- ' * (2 + means.shape[1])}|")
        for (epsilon, remedy), row in means.iterrows():
            print(f"| {epsilon:g} | {remedy} | {' | '.join(fb.text.number(value, 4) for value in row)} |")


if __name__ == "__main__":
    main()
