"""The everyday jobs, each in three spellings of SQL, against hand-written PyTorch."""
