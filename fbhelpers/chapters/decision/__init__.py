"""What notebooks/00_decision.ipynb needs besides the public interface."""
