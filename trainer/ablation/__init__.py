"""Ablation studies: variants of one recipe, trained with several seeds."""
