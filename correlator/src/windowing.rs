//! The positions of evenly spaced windows.

use std::ops::Range;

/// One or more windows of `length` frames, starting at frame 0 and then every `step` frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windowing {
    length: u64,
    step: u64,
    frame_count: u64,
}

/// The reason why [`Windowing::new`] rejected its parameters.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WindowingError {
    /// The window length is less than 2.
    #[error("a window needs at least 2 samples, and this one has {0}")]
    TooShort(u64),
    /// No complete window fits in the recording.
    #[error("the window ({length} samples) is longer than the recording ({samples} samples)")]
    LongerThanRecording {
        /// The window length in frames.
        length: u64,
        /// The recording length in frames.
        samples: u64,
    },
    /// The step is 0.
    #[error("the step must be at least 1 sample, and it is 0")]
    ZeroStep,
}

impl Windowing {
    /// The longest window whose sums of products of 16-bit samples fit in 64 bits.
    pub const MAX_LENGTH: u64 = 1 << 32;

    /// Fits as many complete windows as possible into `frame_count` frames.
    pub fn new(length: u64, step: u64, frame_count: u64) -> Result<Self, WindowingError> {
        if length < 2 {
            return Err(WindowingError::TooShort(length));
        }
        if length > frame_count {
            return Err(WindowingError::LongerThanRecording {
                length,
                samples: frame_count,
            });
        }
        if step == 0 {
            return Err(WindowingError::ZeroStep);
        }
        Ok(Self {
            length,
            step,
            frame_count,
        })
    }

    /// The number of frames in a window.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The number of frames between the starts of consecutive windows.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The number of windows, which is at least 1.
    pub fn window_count(&self) -> u64 {
        (self.frame_count - self.length) / self.step + 1
    }

    /// The frames of the window at `window_index`.
    pub fn span(&self, window_index: u64) -> Range<u64> {
        let start = window_index * self.step;
        start..start + self.length
    }
}
