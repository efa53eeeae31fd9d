"""All that opens what an earlier release stored. No code outside this package knows an old format.

`schema` migrates a study's tables and `documents` its JSON, both when the study is opened. `profiles` does
the same for a profile file, and `bills` reads the recorded runs of a study that kept only their bill.
"""
