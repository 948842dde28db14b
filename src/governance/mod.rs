//! The native parts of tool governance: the audit log, the classifier of commands, and the workspace.

pub mod audit;
pub mod command;
pub mod workspace;
