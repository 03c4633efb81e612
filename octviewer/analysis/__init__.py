"""The analysis pipeline (read, preprocess, infer, store) and `analyze_volume`."""
