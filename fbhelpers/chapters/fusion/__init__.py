"""What notebooks/06_fusion.ipynb needs besides the public interface."""
