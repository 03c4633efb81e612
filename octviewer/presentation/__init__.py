"""What views and exports show: text, overlays, the worklist, de-identification. No Qt."""
