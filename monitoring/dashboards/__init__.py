"""One module for each dashboard, and the parts that they share."""
