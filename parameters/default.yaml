# Every chapter in minutes: the thesis's whole grid, with a fifth of its rounds.
# docs/parameters.md lists all parameters.
epsilons: [none, 0.1, 0.2, 0.5, 0.8, 1, 1.2, 1.5, 2, 10, 100]
seeds: [0, 1, 2, 3, 4]
rounds: 100
evaluate_every: 20
