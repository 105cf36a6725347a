//! Packs a crash's evidence for a vendor.
