"""What notebooks/01_data_bias.ipynb needs besides the public interface."""
