"""A physical simulation of the retina and of OCT image formation."""
