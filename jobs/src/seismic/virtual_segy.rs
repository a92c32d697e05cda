//! A virtual dataset: a SEG-Y file whose bytes are computed from other SEG-Y files on each read.
//!
//! `corral_dataset` parses the specification and opens the inputs, and then calls this module.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use corral_dataset::segy::write::TraceSampling;
use corral_dataset::segy::{
    ElevationRange, Extent, ReadingVersion, SegyFile, SegyLayout, TRACE_HEADER_BYTES, TraceCode,
    TraceHeader, VirtualInputSummary, VirtualSegySpec, is_swath, read_layout,
};
use corral_dataset::{ReadAt, check_read_bounds};
use corral_seismic::{SurfaceGrid, TraceConditioner, TraceFilters};

use super::survey::name_findings;

const MAX_GRID_NODES: usize = 1 << 40;
/// The most samples that resampling may give a trace which had fewer.
const MAX_UPSAMPLED_COUNT: usize = 1 << 20;

/// Applies `spec` to `files`. `wavelet` holds the samples of the file that `spec` names.
pub fn open_virtual_segy(
    spec: &VirtualSegySpec,
    files: Vec<SegyFile>,
    wavelet: Option<Vec<f64>>,
) -> Result<(Arc<dyn ReadAt>, VirtualInputSummary)> {
    let mut scan = InputScan::default();
    let file_count = files.len();
    for file in files {
        scan.add_file(spec, &file, file_count)
            .with_context(|| format!("cannot read {} (SEG-Y)", file.path.display()))?;
    }
    let receivers = scan
        .selected_traces
        .iter()
        .map(|trace| Extent::from_point(trace.header.receiver))
        .reduce(Extent::union)
        .with_context(|| match &spec.trace_codes[..] {
            [] => "no live trace lies in the window".to_owned(),
            codes => {
                format!("no trace in the window has one of the identification codes {codes:?}")
            }
        })?;

    let (conditioner, sampling) = create_conditioner(spec, &scan.inputs, wavelet)?;
    let traces = match spec.spacing {
        Some(spacing) => regrid_traces(&scan.selected_traces, spec, receivers, spacing)?,
        None => {
            let mut traces = OutputTraces::default();
            for trace in &scan.selected_traces {
                traces.push(trace.header, [trace.with_weight(1.0)]);
            }
            traces
        }
    };
    let virtual_segy = VirtualSegy {
        file_header: sampling
            .encode_file_header("Conditioned by corral", &scan.simultaneous_sources),
        inputs: scan.inputs,
        sampling,
        conditioner,
        traces,
    };
    Ok((Arc::new(virtual_segy), scan.summary))
}

struct InputFile {
    source: Arc<dyn ReadAt>,
    layout: SegyLayout,
}

struct InputTrace {
    header: TraceHeader,
    file_index: u32,
    trace_index: u64,
}

impl InputTrace {
    fn with_weight(&self, weight: f32) -> WeightedTrace {
        WeightedTrace {
            file_index: self.file_index,
            trace_index: self.trace_index,
            weight,
        }
    }
}

/// An input trace's contribution to an output trace.
struct WeightedTrace {
    file_index: u32,
    trace_index: u64,
    weight: f32,
}

/// The result of reading the headers of the input files.
#[derive(Default)]
struct InputScan {
    inputs: Vec<InputFile>,
    /// The traces that have the spec's codes, and whose receivers are within its window.
    selected_traces: Vec<InputTrace>,
    simultaneous_sources: Vec<[f64; 2]>,
    summary: VirtualInputSummary,
}

impl InputScan {
    fn add_file(
        &mut self,
        spec: &VirtualSegySpec,
        file: &SegyFile,
        file_count: usize,
    ) -> Result<()> {
        let source = file.source.clone();
        let layout = read_layout(&*source, &spec.header_bytes)?;
        let interval = layout.interval;
        let first_interval = self
            .inputs
            .first()
            .map_or(interval, |input| input.layout.interval);
        ensure!(
            interval == first_interval && interval > 0.0,
            "the sample intervals are mixed or missing: it has {interval} µs, and the first file {first_interval}"
        );
        self.simultaneous_sources = layout.read_simultaneous_sources(&*source)?;
        ensure!(
            file_count == 1 || self.simultaneous_sources.is_empty(),
            "a stack by receiver must be alone in a virtual dataset, but this one has {file_count} files"
        );

        let file_index = self.inputs.len() as u32;
        let headers = layout.scan_trace_headers(&*source, |_, headers| headers)?;
        let summary = &mut self.summary;
        summary.reading_version = summary.reading_version.max(layout.reading_version);
        summary.is_in_feet |= layout.is_in_feet();
        let mut first_selected_index = None;
        for (trace_index, header) in (0..).zip(headers.into_iter().flatten()) {
            summary.reading_version = summary.reading_version.max(header.reading_version);
            let Some(header) = select_trace(spec, header) else {
                continue;
            };
            first_selected_index.get_or_insert(trace_index);
            let elevations = ElevationRange::from_elevations(header.elevations);
            summary.elevations = summary.elevations.union(elevations);
            // Version 1 wrote every trace as seismic data.
            if header.code != TraceCode::SEISMIC {
                summary.reading_version = ReadingVersion::V2;
            }
            self.selected_traces.push(InputTrace {
                header,
                file_index,
                trace_index,
            });
        }
        if let Some(trace_index) = first_selected_index {
            layout.check_survey_units(&*source, trace_index)?;
        }
        // With preprocessing flags, the only input has the path of the dataset itself.
        summary.findings.extend(if spec.survey.is_empty() {
            layout.list_findings()
        } else {
            name_findings(&file.path, layout.list_findings())
        });
        self.inputs.push(InputFile { source, layout });
        Ok(())
    }
}

/// Returns the header that a trace has in the virtual dataset, or `None` if `spec` excludes it.
fn select_trace(spec: &VirtualSegySpec, header: TraceHeader) -> Option<TraceHeader> {
    if !is_in_window(spec, header.receiver) {
        None
    } else if spec.trace_codes.is_empty() {
        header.is_live().then_some(header)
    } else {
        let code = TraceCode::SEISMIC;
        let is_selected = spec.trace_codes.contains(&header.code.number());
        is_selected.then_some(TraceHeader { code, ..header })
    }
}

fn is_in_window(spec: &VirtualSegySpec, [x, y]: [f64; 2]) -> bool {
    spec.x.is_none_or(|[min, max]| (min..=max).contains(&x))
        && spec.y.is_none_or(|[min, max]| (min..=max).contains(&y))
}

/// Returns the filter and resampler for the traces of `inputs`, and the sampling of its output.
fn create_conditioner(
    spec: &VirtualSegySpec,
    inputs: &[InputFile],
    wavelet: Option<Vec<f64>>,
) -> Result<(TraceConditioner, TraceSampling)> {
    let input_sample_count = inputs
        .iter()
        .map(|input| input.layout.sample_count)
        .max()
        .unwrap_or(1);
    // Both intervals are in microseconds.
    let input_interval = inputs[0].layout.interval;
    let output_interval = spec
        .interval
        .map_or(input_interval, |seconds| (seconds * 1e6).round());
    let intervals = [input_interval, output_interval];
    let output_sample_count = TraceConditioner::count_output_samples(input_sample_count, intervals);
    ensure!(
        output_sample_count <= MAX_UPSAMPLED_COUNT.max(input_sample_count),
        "a trace would have over {MAX_UPSAMPLED_COUNT} samples: {output_sample_count} at an interval of {output_interval} µs"
    );
    let nyquist_hz = 0.5e6 / input_interval.max(output_interval);
    if let Some([lowest_hz, ..]) = spec.band {
        ensure!(
            lowest_hz < nyquist_hz,
            "the band lies above {nyquist_hz} Hz, the Nyquist frequency of the traces: it starts at {lowest_hz} Hz"
        );
    }

    let filters = TraceFilters {
        band: spec.band,
        gain: spec.gain,
        ghost_depth: spec.ghost_depth,
        wavelet,
    };
    let conditioner = TraceConditioner::new(
        &filters,
        input_sample_count,
        intervals,
    ).with_context(|| {
        format!("cannot resample from {input_interval} to {output_interval} µs, since their ratio is not a simple fraction")
    })?;
    let sampling = TraceSampling {
        sample_count: conditioner.output_sample_count as u32,
        interval: output_interval,
    };
    Ok((conditioner, sampling))
}

/// The output traces. Each is a weighted sum of input traces.
#[derive(Default)]
struct OutputTraces {
    headers: Vec<TraceHeader>,
    /// The end of each trace's range in `terms`.
    term_ends: Vec<usize>,
    terms: Vec<WeightedTrace>,
}

impl OutputTraces {
    fn push(&mut self, header: TraceHeader, terms: impl IntoIterator<Item = WeightedTrace>) {
        self.headers.push(header);
        self.terms.extend(terms);
        self.term_ends.push(self.terms.len());
    }

    fn get_terms(&self, trace_index: usize) -> &[WeightedTrace] {
        let start = trace_index
            .checked_sub(1)
            .map_or(0, |previous| self.term_ends[previous]);
        &self.terms[start..self.term_ends[trace_index]]
    }
}

/// Interpolates each shot onto the grid nodes that are next to any of its receivers.
/// A stacked section counts as one shot.
fn regrid_traces(
    traces: &[InputTrace],
    spec: &VirtualSegySpec,
    receivers: Extent,
    spacing: f64,
) -> Result<OutputTraces> {
    ensure!(
        receivers.lengths() != [0.0; 2],
        "the receivers have no coordinates to regrid: all are at {:?}",
        receivers.min
    );
    let first_code = traces[0].header.code;
    if let Some(other) = traces.iter().find(|trace| trace.header.code != first_code) {
        bail!(
            "traces with the identification codes {} and {} cannot be regridded together\n  \
             help: choose them with --trace-codes, or with trace-codes in a virtual dataset",
            first_code.number(),
            other.header.code.number()
        );
    }
    let is_stacked = traces
        .iter()
        .all(|trace| trace.header.source == trace.header.receiver);
    let has_sources = traces.iter().any(|trace| trace.header.source != [0.0; 2]);
    let is_same_shot = |previous: &TraceHeader, next: &TraceHeader| {
        let is_section = is_stacked || (!has_sources && previous.midpoint == previous.receiver);
        let has_same_source =
            previous.shot_number == next.shot_number && previous.source == next.source;
        previous.delay_seconds == next.delay_seconds && (is_section || has_same_source)
    };
    let shots: Vec<_> = traces
        .chunk_by(|previous, next| is_same_shot(&previous.header, &next.header))
        .collect();
    ensure!(
        2 * shots.len() <= traces.len(),
        "only traces that are sorted by shot, or stacked, can be regridded: {} traces form {} shots",
        traces.len(),
        shots.len()
    );
    let is_line = receivers.is_line()
        && !is_swath(shots[0].iter().map(|trace| trace.header.receiver))
        && !is_swath(shots.iter().map(|shot| shot[0].header.source));
    let grid = create_grid(spec, receivers, is_line, spacing)?;

    let mut output = OutputTraces::default();
    for shot in shots {
        let mut terms_by_node = BTreeMap::<usize, Vec<WeightedTrace>>::new();
        for trace in shot {
            for (node, weight) in grid.iter_bilinear_weights(trace.header.receiver) {
                terms_by_node
                    .entry(node)
                    .or_default()
                    .push(trace.with_weight(weight as f32));
            }
        }
        for (node, mut terms) in terms_by_node {
            let total_weight: f32 = terms.iter().map(|term| term.weight).sum();
            for term in &mut terms {
                term.weight /= total_weight;
            }
            let mut header = shot[0].header;
            header.receiver = grid.node_position(node);
            if is_stacked {
                header.source = header.receiver;
            }
            header.midpoint = if has_sources {
                header.computed_midpoint()
            } else {
                [0.0; 2]
            };
            output.push(header, terms);
        }
    }
    Ok(output)
}

/// Creates the grid that covers the spec's window or, along an axis without one, the receivers.
fn create_grid(
    spec: &VirtualSegySpec,
    receivers: Extent,
    is_line: bool,
    spacing: f64,
) -> Result<SurfaceGrid> {
    let [x_min, x_max] = spec.x.unwrap_or([receivers.min[0], receivers.max[0]]);
    let [y_min, y_max] = match spec.y {
        Some(window) if !is_line => window,
        _ => [receivers.min[1], receivers.max[1]],
    };
    let width = SurfaceGrid::count_nodes_along(x_max - x_min, spacing);
    let height = if is_line {
        1
    } else {
        SurfaceGrid::count_nodes_along(y_max - y_min, spacing)
    };
    let grid = SurfaceGrid {
        origin: [x_min, y_min],
        spacing: [spacing; 2],
        size: [width, height],
        is_line: height == 1,
    };
    ensure!(
        grid.node_count() <= MAX_GRID_NODES,
        "the spacing is too fine: {spacing} m gives {width} x {height} nodes, over the limit of {MAX_GRID_NODES}"
    );
    Ok(grid)
}

struct VirtualSegy {
    inputs: Vec<InputFile>,
    file_header: Vec<u8>,
    sampling: TraceSampling,
    conditioner: TraceConditioner,
    traces: OutputTraces,
}

impl VirtualSegy {
    fn trace_bytes(&self) -> u64 {
        (TRACE_HEADER_BYTES + size_of::<f32>() * self.sampling.sample_count as usize) as u64
    }

    fn compute_samples(&self, trace_index: usize) -> Result<Vec<f64>> {
        let mut sums = Vec::new();
        let mut buffer = Vec::new();
        for term in self.traces.get_terms(trace_index) {
            let InputFile { source, layout } = &self.inputs[term.file_index as usize];
            let byte_range = layout.trace_byte_range(term.trace_index..term.trace_index + 1);
            let mut samples = vec![0.0; layout.sample_count];
            let trace = source.view_range(byte_range, &mut buffer)?;
            layout.decode_trace(&layout.parse_trace_header(trace), trace, &mut samples);
            sums.resize(sums.len().max(samples.len()), 0.0);
            for (sum, sample) in sums.iter_mut().zip(samples) {
                *sum += f64::from(term.weight) * f64::from(sample);
            }
        }
        let delay_seconds = self.traces.headers[trace_index].delay_seconds;
        Ok(self.conditioner.condition_trace(sums, delay_seconds))
    }

    /// Encodes a trace's header and, if `with_samples`, its samples.
    fn encode_trace(&self, trace_index: usize, with_samples: bool) -> Result<Vec<u8>> {
        let header = &self.traces.headers[trace_index];
        let mut bytes = self
            .sampling
            .encode_trace_header(header, trace_index as u64 + 1, [0; 2])
            .to_vec();
        if with_samples {
            let samples = self.compute_samples(trace_index)?;
            bytes.extend(
                samples
                    .into_iter()
                    .flat_map(|sample| (sample as f32).to_be_bytes()),
            );
        }
        Ok(bytes)
    }
}

impl ReadAt for VirtualSegy {
    fn size(&self) -> u64 {
        self.file_header.len() as u64 + self.traces.headers.len() as u64 * self.trace_bytes()
    }

    fn read_at(&self, mut offset: u64, mut output: &mut [u8]) -> Result<()> {
        check_read_bounds("the virtual dataset", offset, output.len(), self.size())?;
        while !output.is_empty() {
            let trace;
            let available = match offset.checked_sub(self.file_header.len() as u64) {
                None => &self.file_header[offset as usize..],
                Some(offset_in_traces) => {
                    let trace_index = (offset_in_traces / self.trace_bytes()) as usize;
                    let offset_in_trace = (offset_in_traces % self.trace_bytes()) as usize;
                    let needs_samples = offset_in_trace + output.len() > TRACE_HEADER_BYTES;
                    trace = self.encode_trace(trace_index, needs_samples)?;
                    &trace[offset_in_trace..]
                }
            };
            let length = available.len().min(output.len());
            output[..length].copy_from_slice(&available[..length]);
            output = &mut output[length..];
            offset += length as u64;
        }
        Ok(())
    }

    /// Several traces, because reading any of a trace's samples computes all of them.
    fn efficient_read_bytes(&self) -> u64 {
        8 * self.trace_bytes().max(32 << 10)
    }
}
