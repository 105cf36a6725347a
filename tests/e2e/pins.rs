//! Installing pins.
