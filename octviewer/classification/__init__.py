"""B-scan classification: predictions, heatmaps and their aggregation over a volume."""
