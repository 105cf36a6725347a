//! GitHub's issues and Actions.
