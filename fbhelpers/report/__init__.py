"""`Chapter`, plots and tables; running notebooks with papermill, and rendering them as HTML."""
