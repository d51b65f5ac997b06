"""The user's own rules, scenarios, measures and models: finding, naming, hashing and running them."""
