//! A run's record as terminal text, JUnit, Markdown and HTML. No I/O.
