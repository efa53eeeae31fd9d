"""The options that several commands or routes share."""
