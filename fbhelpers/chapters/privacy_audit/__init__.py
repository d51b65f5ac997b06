"""What notebooks/08_privacy_audit.ipynb needs besides the public interface."""
