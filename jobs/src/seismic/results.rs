//! Formats a finished stack or image as NumPy arrays and as SEG-Y.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_common::{format_count, format_thousands};
use corral_coordinator::{CommittedOutputs, REPORT_FILE_NAME};
use corral_dataset::segy::write::TraceSampling;
use corral_dataset::segy::{TraceCode, TraceHeader};
use corral_dataset::{Dtype, Shape, transpose_frames, write_striped};
use corral_results::npy;
use corral_results::seismic::{
    FOLD_FILE, GridAxes, IMAGE_FILE, IMAGE_SEGY_FILE, STACK_FILE, STACK_SEGY_FILE, VELOCITY_FILE,
};

use super::normalize::{SECTION_FILE, Section};
use super::plan::{SeismicPlan, describe_grid};
use super::spec::{MigrationSpec, SeismicMethod, SeismicSpec, StackSpec, TracePosition};
use super::survey::SurveyFiles;

/// Returns the coordinates of the section's axes, for `run.json`.
pub fn describe_axes(spec: &SeismicSpec) -> GridAxes {
    let (vertical_origin, vertical_step) = match &spec.method {
        SeismicMethod::Stack(stack) => (stack.start_seconds, stack.interval_seconds),
        SeismicMethod::Migrate(migration) => (0.0, migration.image_grid.depth_step),
    };
    GridAxes {
        origin: [spec.grid.origin[0], spec.grid.origin[1], vertical_origin],
        spacing: [spec.grid.spacing[0], spec.grid.spacing[1], vertical_step],
    }
}

/// Returns the name of every file that the job may write.
pub fn list_result_names(plan: &SeismicPlan) -> Vec<String> {
    let names = match plan.spec.method {
        SeismicMethod::Stack(_) => [STACK_FILE, STACK_SEGY_FILE, FOLD_FILE, REPORT_FILE_NAME],
        SeismicMethod::Migrate(_) => [IMAGE_FILE, IMAGE_SEGY_FILE, VELOCITY_FILE, REPORT_FILE_NAME],
    };
    let stripe_names =
        (0..plan.stripe_count.unwrap_or(0)).map(|index| format!("{IMAGE_SEGY_FILE}.{index}"));
    names
        .into_iter()
        .map(str::to_owned)
        .chain(stripe_names)
        .collect()
}

/// Returns the `.npy` header of an array over the grid, with a leading axis of `plane_count` if any.
pub fn encode_array_header(
    spec: &SeismicSpec,
    dtype_code: &str,
    plane_count: Option<usize>,
) -> Vec<u8> {
    let mut shape = Vec::new();
    if let Some(plane_count) = plane_count {
        shape.push(plane_count as u64);
    }
    if !spec.grid.is_line {
        shape.push(spec.grid.size[1] as u64);
    }
    shape.push(spec.grid.size[0] as u64);
    npy::encode_header(dtype_code, &shape)
}

/// Writes the result files of a finished seismic job.
pub struct ResultWriter<'a> {
    pub plan: &'a SeismicPlan,
    pub survey: &'a SurveyFiles,
    pub outputs: &'a CommittedOutputs<'a>,
}

impl ResultWriter<'_> {
    /// Writes the stack or the image, and returns the summary line about the traces used.
    pub fn write_section(&self) -> Result<String> {
        let spec = &self.plan.spec;
        let path = self.outputs.intermediate_path(SECTION_FILE);
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let section = Section::from_reader(spec, file)?;
        let used_count: u64 = section.folds.iter().copied().map(u64::from).sum();
        ensure!(
            used_count > 0,
            "no trace lies on the grid, which has these {}",
            describe_grid(&spec.grid)
        );
        ensure!(
            !section.has_overflowed,
            "the sums are too large for float32\n  help: check the files' format code"
        );
        match &spec.method {
            SeismicMethod::Stack(stack) => self.write_stack(stack, &section)?,
            SeismicMethod::Migrate(migration) => self.write_image(migration, &section)?,
        }

        let live_count = self.survey.merged.live_trace_count;
        let auxiliary_count = self.survey.merged.auxiliary_trace_count;
        let auxiliary_clause = match auxiliary_count {
            0 => String::new(),
            count => format!(", {} auxiliary", format_thousands(count)),
        };
        Ok(format!(
            "used {}, with a fold of up to {}; skipped {} dead{auxiliary_clause} and {} off the grid",
            format_count(used_count, "trace"),
            section.folds.iter().max().unwrap_or(&0),
            format_thousands(self.survey.count_traces() - live_count - auxiliary_count),
            format_thousands(live_count.saturating_sub(used_count))
        ))
    }

    fn write_stack(&self, stack: &StackSpec, section: &Section) -> Result<()> {
        let spec = &self.plan.spec;
        self.write_section_array(STACK_FILE, section)?;
        self.write_array(
            FOLD_FILE,
            "<u4",
            None,
            cast_slice::<u32, u8>(&section.folds),
        )?;

        // A stack by receiver records its sources, so that it can be migrated as one gather.
        let sources = if spec.position == TracePosition::Receiver {
            self.list_shot_sources()
        } else {
            Vec::new()
        };
        let title = if sources.is_empty() {
            "Stacked by midpoint by corral"
        } else {
            "Stacked by receiver by corral"
        };
        let sampling = TraceSampling {
            sample_count: spec.samples_per_node as u32,
            interval: self.survey.interval_microseconds(),
        };
        let file_header = sampling.encode_file_header(title, &sources);
        self.write_segy(
            STACK_SEGY_FILE,
            &file_header,
            sampling,
            section,
            |node_index| {
                let mut header = self.create_node_header(node_index);
                if section.folds[node_index] == 0 {
                    header.code = TraceCode::DEAD;
                }
                header.delay_seconds = stack.start_seconds;
                if let Some(&source) = sources.first() {
                    header.source = source;
                }
                header
            },
        )
    }

    fn write_image(&self, migration: &MigrationSpec, section: &Section) -> Result<()> {
        self.write_section_array(IMAGE_FILE, section)?;

        // The interval field holds millimetres if they fit an i16, since many readers treat the
        // field as signed. Otherwise it holds metres.
        let step_metres = migration.image_grid.depth_step;
        let step_millimetres = step_metres * 1e3;
        let interval = if step_millimetres > i16::MAX.into() {
            step_metres
        } else {
            step_millimetres
        };
        let sampling = TraceSampling {
            sample_count: self.plan.spec.samples_per_node as u32,
            interval: interval.round(),
        };
        let title = format!("Depth image by corral, with a sample every {step_metres} m");
        let file_header = sampling.encode_file_header(&title, &[]);
        self.write_segy(
            IMAGE_SEGY_FILE,
            &file_header,
            sampling,
            section,
            |node_index| self.create_node_header(node_index),
        )
    }

    /// Returns the source position of every shot in the survey.
    fn list_shot_sources(&self) -> Vec<[f64; 2]> {
        let mut sources = Vec::new();
        for file in &self.survey.files {
            if !file.survey.simultaneous_sources.is_empty() {
                sources.extend_from_slice(&file.survey.simultaneous_sources);
                continue;
            }
            // In a file that is not sorted by shot, the same shot is listed many times.
            let mut distinct_shots = BTreeMap::new();
            for shot in &file.survey.shots {
                distinct_shots.insert((shot.number, shot.source.map(f64::to_bits)), shot.source);
            }
            sources.extend(distinct_shots.into_values());
        }
        sources
    }

    /// Returns the header of a live zero-offset trace at a node.
    fn create_node_header(&self, node_index: usize) -> TraceHeader {
        let position = self.plan.spec.grid.node_position(node_index);
        TraceHeader {
            shot_number: 1,
            source: position,
            receiver: position,
            midpoint: position,
            ..TraceHeader::default()
        }
    }

    /// Writes `section` as a NumPy array whose first axis is time or depth.
    fn write_section_array(&self, file_name: &str, section: &Section) -> Result<()> {
        let spec = &self.plan.spec;
        let shape = Shape {
            row_count: spec.grid.node_count() as u64,
            column_count: spec.samples_per_node,
            dtype: Dtype::Float32,
        };
        let mut planes = vec![0.0_f32; section.traces.len()];
        transpose_frames(
            cast_slice(&section.traces),
            shape,
            cast_slice_mut(&mut planes),
        );
        self.write_array(
            file_name,
            "<f4",
            Some(spec.samples_per_node),
            cast_slice::<f32, u8>(&planes),
        )
    }

    /// Writes a NumPy array shaped (`plane_count`, y, x). A 2-D line has no y axis.
    fn write_array(
        &self,
        file_name: &str,
        dtype_code: &str,
        plane_count: Option<usize>,
        contents: &[u8],
    ) -> Result<()> {
        let header = encode_array_header(&self.plan.spec, dtype_code, plane_count);
        self.write_file(file_name, |file| {
            file.write_all(&header)?;
            file.write_all(contents)?;
            Ok(())
        })
    }

    /// Writes `section` as SEG-Y with one trace per node, and stripes it if requested.
    fn write_segy(
        &self,
        file_name: &str,
        file_header: &[u8],
        sampling: TraceSampling,
        section: &Section,
        create_header: impl Fn(usize) -> TraceHeader,
    ) -> Result<()> {
        let spec = &self.plan.spec;
        let [x_count, _] = spec.grid.size;
        self.write_file(file_name, |file| {
            file.write_all(file_header)?;
            for (node_index, trace) in section
                .traces
                .chunks_exact(spec.samples_per_node)
                .enumerate()
            {
                let trace_number = node_index as u64 + 1;
                let inline_and_crossline = [node_index / x_count + 1, node_index % x_count + 1];
                file.write_all(&sampling.encode_trace_header(
                    &create_header(node_index),
                    trace_number,
                    inline_and_crossline,
                ))?;
                let big_endian_samples: Vec<[u8; 4]> =
                    trace.iter().map(|sample| sample.to_be_bytes()).collect();
                file.write_all(big_endian_samples.as_flattened())?;
            }
            Ok(())
        })?;
        if let Some(stripe_count) = self.plan.stripe_count {
            write_striped(&self.outputs.result_path(file_name), stripe_count)
                .with_context(|| format!("cannot write {file_name} as {stripe_count} stripes"))?;
        }
        Ok(())
    }

    /// Creates a result file, and fills it with `write_contents`.
    fn write_file(
        &self,
        file_name: &str,
        write_contents: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        let result = File::create(self.outputs.result_path(file_name)).and_then(|file| {
            let mut file = BufWriter::with_capacity(1 << 20, file);
            write_contents(&mut file)?;
            file.flush()
        });
        result.with_context(|| format!("cannot write {file_name}"))
    }
}
