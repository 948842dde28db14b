//! Notices a model that streams one passage without end.
