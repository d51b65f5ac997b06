"""Running chapters with papermill and rendering them as HTML."""
