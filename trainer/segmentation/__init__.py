"""Training and evaluation of the layer and lesion segmentation network."""
