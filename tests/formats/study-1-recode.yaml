# Public: check that no name or level here tells of a person. Every party needs the same file.
format: fbhelpers study
version: 1

# A study is answered once. For new rows, change the name.
name: stored

# The budget for all that a site sends, and how many sites are trusted to add their share of the noise.
epsilon: 1.0
delta: 1.0e-05
honest: 2

# What leaves the sites, besides the model: any of scores, diagnostics and monitoring.
release: [model, scores, diagnostics, monitoring]

# Each row's chance of being kept out of training, to score the models on.
held_out: 0.25
target: ill
classes: ['no', 'yes']
positive: 'yes'
group: [sex]

# A site is refused if it lacks a column, or often has a code that is not among its levels.
columns:
  age: {type: number}
  weight:
    type: category
    levels: [under 70, 70 to under 85, 85 and over]
  smoker: {type: boolean}
  sex:
    type: category
    levels: [F, M]
  ward:
    type: category
    levels: [chest, general]
recode:
  weight: ['70', '85']
  ward: {heart: chest, lung: chest}

# Each site's public key, and then the coordinator's certificate, from `fbhelpers keys`.
sites:
  north: null
  south: null
  west: null
coordinator: null
