"""Model bundles and the engines that run them, independent of the model's task."""
