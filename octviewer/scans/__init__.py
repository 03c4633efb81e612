"""The Volume type, scan discovery, and a reader for each format."""
