"""Reading tables and pools, and the data sets of the two papers."""
