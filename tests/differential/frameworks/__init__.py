"""Each module has `generate`, which writes a project, and `run`, which asks the framework itself for its verdicts."""
