//! Which variables are kept from tests, and how secrets are masked.
