"""Models, the two engines, fusion and the round loop."""
