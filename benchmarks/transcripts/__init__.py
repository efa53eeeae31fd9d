"""Made-up transcripts: how fast they are read, and how true the savings forecast from them are."""
