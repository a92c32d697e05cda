//! Random access to a gzip or zlib stream.

use std::io::Read;
use std::panic::resume_unwind;
use std::sync::OnceLock;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Context, Result, bail};
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::read_at::{ReadAt, SequentialReader};
use super::spill_file::SpillFile;

/// The theoretical maximum of the deflate algorithm.
const MAX_COMPRESSION_RATIO: u64 = 1032;
const PREFIX_BYTES: u64 = 64 << 10;
const DECODE_BLOCK_BYTES: u64 = 1 << 20;
const MAX_QUEUED_BLOCKS: usize = 2;

type CreateDecoderFn = fn(SequentialReader) -> Box<dyn Read>;

/// A decompressed stream. A prefix is kept in memory, so that headers are cheap to read. The first
/// read beyond it decompresses the whole stream to a temporary file.
pub struct InflatedStream {
    compressed: SequentialReader,
    create_decoder: CreateDecoderFn,
    prefix: Vec<u8>,
    /// The error is stored as text, because every later read must report it too.
    decompressed: OnceLock<Result<SpillFile, String>>,
}

impl InflatedStream {
    pub fn from_gzip(compressed: SequentialReader) -> Result<Self> {
        Self::new(compressed, |reader| Box::new(MultiGzDecoder::new(reader)))
    }

    pub fn from_zlib(compressed: SequentialReader) -> Result<Self> {
        Self::new(compressed, |reader| Box::new(ZlibDecoder::new(reader)))
    }

    fn new(compressed: SequentialReader, create_decoder: CreateDecoderFn) -> Result<Self> {
        let prefix = read_block(&mut create_decoder(compressed.clone()), PREFIX_BYTES)?;
        Ok(Self {
            compressed,
            create_decoder,
            prefix,
            decompressed: OnceLock::new(),
        })
    }

    fn fits_in_prefix(&self) -> bool {
        self.prefix.size() < PREFIX_BYTES
    }

    /// Reads to the end of the stream, so that the decoder verifies its checksum.
    fn decompress_all(&self) -> Result<SpillFile> {
        let spill_file = SpillFile::new()?;
        let mut decoder = (self.create_decoder)(self.compressed.clone());
        // Storing a block takes about as long as decoding one, so another thread does that.
        let (sender, receiver) = sync_channel::<Vec<u8>>(MAX_QUEUED_BLOCKS);
        thread::scope(|scope| {
            let store_blocks = || {
                let mut blocks = receiver.into_iter();
                blocks.try_for_each(|block| spill_file.append(&block).map(drop))
            };
            let writer = thread::Builder::new().spawn_scoped(scope, store_blocks)?;
            loop {
                let block = read_block(&mut decoder, DECODE_BLOCK_BYTES)?;
                // Sending fails only after the writer has, which then returns its error.
                if block.is_empty() || sender.send(block).is_err() {
                    break;
                }
            }
            drop(sender);
            writer.join().unwrap_or_else(|panic| resume_unwind(panic))
        })?;
        Ok(spill_file)
    }
}

fn read_block(decoder: &mut dyn Read, max_bytes: u64) -> Result<Vec<u8>> {
    let mut block = Vec::with_capacity(max_bytes as usize);
    decoder
        .take(max_bytes)
        .read_to_end(&mut block)
        .context("the compressed data is corrupt or truncated")?;
    block.shrink_to_fit();
    Ok(block)
}

impl ReadAt for InflatedStream {
    fn size(&self) -> u64 {
        if self.fits_in_prefix() {
            self.prefix.size()
        } else {
            self.compressed
                .remaining_bytes()
                .saturating_mul(MAX_COMPRESSION_RATIO)
        }
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        if self.fits_in_prefix() || offset.saturating_add(output.len() as u64) <= PREFIX_BYTES {
            return self.prefix.read_at(offset, output);
        }
        let decompress = || self.decompress_all().map_err(|error| format!("{error:#}"));
        match self.decompressed.get_or_init(decompress) {
            Ok(spill_file) => spill_file.read_at(offset, output),
            Err(message) => bail!("{message}"),
        }
    }
}
