"""What each result says, as blocks. Nothing here knows where it will be shown."""
