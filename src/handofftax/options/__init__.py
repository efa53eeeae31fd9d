"""The options that several commands or routes share. A route declares its own beside it."""
