//! The implementation for Linux and other Unix systems.

pub mod child;
pub mod directory;
pub mod files;
pub mod memory;
pub mod pipes;
pub mod process;
pub mod writers;
