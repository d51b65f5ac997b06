"""What notebooks/05_drift.ipynb needs besides the public interface."""
