"""What notebooks/07_remedies.ipynb needs besides the public interface."""
