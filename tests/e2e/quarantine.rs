//! Quarantines and their issues.
