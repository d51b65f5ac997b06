"""Ways to even out the classes: what resampling does to each client, a moved threshold, and which method to use."""
