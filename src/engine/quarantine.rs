//! Obeys, rechecks and records quarantines.
