# What `fbhelpers run` uses beneath any file that it is given. With nothing here, each notebook's parameters cell holds:
# four of the thesis's scenarios at five of its privacy settings, with five seeds and short runs.
# A line here, such as `rounds: 50`, changes every chapter whose own cell has not been edited to say otherwise.
# docs/parameters.md lists all parameters.
