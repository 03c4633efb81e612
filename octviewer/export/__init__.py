"""Output files: CSV, HDF5, PDF, DICOM and training data sets."""
