"""Files of independent records."""
