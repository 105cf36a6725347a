//! What is shipped: docs, help and packaging.
