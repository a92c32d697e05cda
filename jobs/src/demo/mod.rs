//! The simulated recordings of `corral demo`. Their contents are deterministic.

pub mod cultures;
pub mod eeg;
pub mod fmri;
mod random;
mod raw_file;
pub mod retina;

pub use self::raw_file::is_demo_recording;
