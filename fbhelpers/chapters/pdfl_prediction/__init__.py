"""What notebooks/03_pdfl_prediction.ipynb needs besides the public interface."""
