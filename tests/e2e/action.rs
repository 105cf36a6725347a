//! The Action, under act.
