# Wang's study in full, five times over: 6 scenarios × 11 privacy settings × 5 seeds, 500 rounds each.
dataset: adult
scenarios: [iid, non-iid-30, non-iid-50, non-iid-70, non-iid-100, normal]
clients: 10
epsilons: [none, 0.1, 0.2, 0.5, 0.8, 1, 1.2, 1.5, 2, 10, 100]
delta: 1.0e-5
seeds: [0, 1, 2, 3, 4]
recipe: thesis
rounds: 500
evaluate_every: 25
shorten: 1
shapley: 40
skews: [10, 1, 0.3]
streams: 20
minority_shares: [0.001, 0.01, 0.03, 0.1, 0.3]
most_seeds: 40
resamplers: [under, smote, hybrid, smote-tomek, dynamic]
fusions: [fedavg, fedprox, fedadam, q-fedavg, fed+, median, trimmed-mean, krum, multi-krum, zeno]
crowds: [10, 100, 1000]
canaries: 2000
audit_epsilons: [1, 2, 4, 8]
