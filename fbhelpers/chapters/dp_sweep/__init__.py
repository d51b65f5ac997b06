"""What notebooks/02_dp_sweep.ipynb needs besides the public interface."""
