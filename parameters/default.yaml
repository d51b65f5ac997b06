# Every chapter in minutes: the thesis's scenarios at seven of its privacy settings, with a fifth of its rounds.
# docs/parameters.md lists all parameters.
epsilons: [none, 0.1, 0.2, 0.5, 1, 2, 10]
seeds: [0, 1, 2, 3, 4]
rounds: 100
evaluate_every: 20
