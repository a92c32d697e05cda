//! Reads the chunks of a lazy Python object from corral's threads.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use corral_api::borrowed::{BorrowedArray, ChunkReader, ChunkedSamples};
use pyo3::prelude::*;

use crate::array::{borrow_array, parse_encoding};

/// The method `read_chunk` of a `corral._inputs.samples.ChunkedSamples`. That object keeps any
/// exception, and raises it again in the calling thread.
struct PythonChunkReader(Py<PyAny>);

impl ChunkReader for PythonChunkReader {
    fn read_chunk(&self, chunk_index: usize) -> Result<BorrowedArray> {
        let result = Python::try_attach(|py| {
            self.copy_chunk(py, chunk_index)
                .map_err(|error| anyhow!("cannot read chunk {chunk_index}: {error}"))
        });
        result.context("Python is shutting down")?
    }
}

impl PythonChunkReader {
    /// The chunk is copied, because releasing a buffer needs the GIL, and the cache evicts chunks
    /// while it holds a lock.
    fn copy_chunk(&self, py: Python, chunk_index: usize) -> PyResult<BorrowedArray> {
        let chunk = borrow_array(&self.0.bind(py).call1((chunk_index,))?)?;
        let bytes = chunk.memory.as_memory().unwrap_or_default().to_vec();
        Ok(BorrowedArray {
            memory: Arc::new(bytes),
            ..chunk
        })
    }
}

/// Converts a `ChunkedSamples` of the Python layer. No chunk is read.
pub fn extract_chunked_samples(samples: &Bound<PyAny>) -> PyResult<ChunkedSamples> {
    let frame_counts: Vec<u64> = samples.getattr("frame_counts")?.extract()?;
    Ok(ChunkedSamples {
        reader: Arc::new(PythonChunkReader(samples.getattr("read_chunk")?.unbind())),
        frame_counts: frame_counts.into(),
        channel_count: samples.getattr("channel_count")?.extract()?,
        encoding: parse_encoding(samples)?,
    })
}
