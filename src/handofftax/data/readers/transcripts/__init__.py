"""Agents' transcripts. One reader a format gives both the counts and, if asked, the content."""
