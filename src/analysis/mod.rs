//! Figures and findings over recorded traces.
