"""`octviewer evaluate`: metrics and experiments for any bundles on any data set."""
