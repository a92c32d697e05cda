//! How the windows of a measure that reads each in full get into memory.

use anyhow::{Result, bail};
use corral_agent::TaskContext;
use corral_measures::{QualityFlags, WindowData};
use serde::{Deserialize, Serialize};

use super::sample_reader::FrameInput;
use super::span::Span;
use super::tiling::{Tile, Tiling};
use crate::pipeline::InputHandle;

/// What a task's windows are loaded from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowInput {
    /// Frames of a signal.
    Frames(FrameInput),
    /// Rows of a list of spikes, or blobs of the detection stage.
    Spikes(InputHandle),
    /// For each of the task's windows, the records of its epochs: one range for each block of channels.
    Spectra(Vec<InputHandle>),
}

impl WindowInput {
    /// Returns the frames, or an error if the input is something else.
    pub fn get_frames(&self) -> Result<&FrameInput> {
        match self {
            Self::Frames(frames) => Ok(frames),
            Self::Spikes(_) | Self::Spectra(_) => {
                bail!("the measure needs a signal, but the task's input is {self:?}")
            }
        }
    }
}

/// Loads one window at a time into memory.
pub trait WindowLoader {
    /// Makes later calls load only the channels of `tile`.
    fn select_tile(&mut self, tiling: Tiling, tile: Tile);

    /// Makes later calls load from `input`, whose windows are then loaded in order.
    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()>;

    /// Loads `window`, and returns its channels' quality flags.
    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags>;

    /// Returns the window that was loaded last.
    fn window_data(&mut self) -> &mut dyn WindowData;
}
