//! Shows recorded runs to guards.
