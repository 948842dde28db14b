//! What tool governance decides natively.
