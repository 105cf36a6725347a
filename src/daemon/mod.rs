//! The schedule, the HTTP API and the dashboard.
