//! Builds SEG-Y files from the byte positions in the standard, without corral's writer.

use serde_json::Value;

use crate::harness::TestDirectory;
use crate::oracle::read_npy;

/// Reorders the big-endian bytes of one value.
pub type ReorderFn = fn(&mut [u8]);

pub const BIG_ENDIAN: ReorderFn = |_| {};
pub const LITTLE_ENDIAN: ReorderFn = <[u8]>::reverse;
pub const PAIR_SWAPPED: ReorderFn = |bytes| bytes.chunks_mut(2).for_each(<[u8]>::reverse);

/// A file whose traces are one shot, with a receiver every 10 m from x = 0, sampled every 4 ms.
#[derive(Clone)]
pub struct TestFile {
    /// The textual and the binary header, and any extended textual headers.
    pub header: Vec<u8>,
    pub trace_headers: Vec<Vec<u8>>,
    pub trailer: Vec<u8>,
    samples: Vec<Vec<u8>>,
    reorder: ReorderFn,
}

impl TestFile {
    /// Creates a big-endian file of IEEE floats.
    pub fn from_floats(traces: &[Vec<f32>]) -> Self {
        let encode_trace = |trace: &Vec<f32>| {
            trace
                .iter()
                .map(|value| value.to_be_bytes().to_vec())
                .collect()
        };
        let traces: Vec<_> = traces.iter().map(encode_trace).collect();
        Self::new(5, BIG_ENDIAN, &traces)
    }

    /// `traces` holds the big-endian bytes of each sample.
    pub fn new(format_code: i16, reorder: ReorderFn, traces: &[Vec<Vec<u8>>]) -> Self {
        let encode_trace = |trace: &Vec<Vec<u8>>| {
            let mut samples = trace.clone();
            samples.iter_mut().for_each(|sample| reorder(sample));
            samples.concat()
        };
        let mut file = Self {
            header: vec![0; 3600],
            trace_headers: vec![vec![0; 240]; traces.len()],
            trailer: Vec::new(),
            samples: traces.iter().map(encode_trace).collect(),
            reorder,
        };
        let sample_count = u16::try_from(traces[0].len()).unwrap_or(0);
        file.set_field(3217, 4000_u16.to_be_bytes());
        file.set_field(3221, sample_count.to_be_bytes());
        file.set_field(3225, format_code.to_be_bytes());
        file.set_all_traces(115, sample_count.to_be_bytes());
        for index in 0..traces.len() {
            file.set_trace_field(index, 81, (10 * index as i32).to_be_bytes());
        }
        file
    }

    /// Declares revision 2 and its byte order.
    pub fn set_revision_2(&mut self, minor_revision: u8) {
        self.set_field(3297, 0x0102_0304_u32.to_be_bytes());
        self.header[3500..3502].copy_from_slice(&[2, minor_revision]);
    }

    pub fn set_field<const SIZE: usize>(&mut self, position: usize, mut value: [u8; SIZE]) {
        (self.reorder)(&mut value);
        self.header[position - 1..][..SIZE].copy_from_slice(&value);
    }

    pub fn set_trace_field<const SIZE: usize>(
        &mut self,
        trace_index: usize,
        position: usize,
        mut value: [u8; SIZE],
    ) {
        (self.reorder)(&mut value);
        self.trace_headers[trace_index][position - 1..][..SIZE].copy_from_slice(&value);
    }

    pub fn set_all_traces<const SIZE: usize>(&mut self, position: usize, value: [u8; SIZE]) {
        for index in 0..self.samples.len() {
            self.set_trace_field(index, position, value);
        }
    }

    /// Sets a two-byte field of the first traces to `values`.
    pub fn set_each_trace(&mut self, position: usize, values: &[i16]) {
        for (index, value) in values.iter().enumerate() {
            self.set_trace_field(index, position, value.to_be_bytes());
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = self.header.clone();
        for (header, samples) in self.trace_headers.iter().zip(&self.samples) {
            bytes.extend([&header[..], samples].concat());
        }
        bytes.extend(&self.trailer);
        bytes
    }
}

/// Returns traces that differ from each other, and whose samples are positive integers.
pub fn generate_traces(trace_count: usize, sample_count: usize) -> Vec<Vec<f32>> {
    let generate_trace = |trace: usize| {
        (0..sample_count)
            .map(|sample| (1 + (sample * (sample + 3 * trace) + 7 * trace) % 97) as f32)
            .collect()
    };
    (0..trace_count).map(generate_trace).collect()
}

pub fn read_info(directory: &TestDirectory, arguments: &str) -> Value {
    let output = directory.run_corral(&format!("info {arguments} --json"));
    serde_json::from_str(&output.stdout).unwrap()
}

/// Reads an array shaped (t, x) as one vector for each x.
pub fn read_traces(directory: &TestDirectory, name: &str) -> Vec<Vec<f32>> {
    let rows: Vec<Vec<f32>> = read_npy(directory, name);
    (0..rows[0].len())
        .map(|column| rows.iter().map(|row| row[column]).collect())
        .collect()
}

/// Stacks by receiver into `out`, which reproduces the traces of a [`TestFile`].
pub fn stack_by_receiver(directory: &TestDirectory, arguments: &str) -> Vec<Vec<f32>> {
    directory.run_corral(&format!(
        "stack {arguments} --by receiver --force --out out"
    ));
    read_traces(directory, "out/stack.npy")
}

/// Returns the physical values of each selected channel of the file `name`, as `correlate` reads it.
pub fn read_channels(directory: &TestDirectory, name: &str) -> Vec<Vec<f32>> {
    corral_jobs::register_formats();
    let source = corral_dataset::Source::new(&directory.path(name), Default::default()).unwrap();
    let recording = source.open(&corral_dataset::LocalFileSystem).unwrap();
    let frames = recording
        .dataset
        .read_f64(0..recording.frame_count())
        .unwrap();
    let channels = &recording.info.channels;
    let read_channel = |column: usize| {
        let samples = frames[column..].iter().step_by(channels.len());
        samples
            .map(|sample| (sample * channels[column].gain) as f32)
            .collect()
    };
    (0..channels.len()).map(read_channel).collect()
}
