"""What notebooks/04_sampling.ipynb needs besides the public interface."""
