"""Testing what a trained model gives away."""
