//! What is waiting to be sent to GitHub.
