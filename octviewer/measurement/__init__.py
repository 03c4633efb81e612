"""Scan geometry, retinal thickness, the ETDRS grid and change between visits."""
