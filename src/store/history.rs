//! Questions about past runs.
