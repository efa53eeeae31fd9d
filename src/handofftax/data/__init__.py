"""Users' files, tables and transcripts."""
