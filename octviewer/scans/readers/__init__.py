"""One module per file format. Each is imported when its format is first opened."""
