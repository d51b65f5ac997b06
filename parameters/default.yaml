# What `fbhelpers run` uses unless it is given another file. With nothing here, each notebook's parameters cell holds:
# the thesis's scenarios at seven of its privacy settings, with five seeds and a fifth of its rounds.
# A line here, such as `rounds: 50`, changes every chapter whose own cell has not been edited to say otherwise.
# docs/parameters.md lists all parameters.
