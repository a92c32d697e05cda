//! CIFTI-2: a matrix in a NIfTI-2 file, whose axes an XML extension describes. Each vertex, voxel
//! or parcel is a channel.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use roxmltree::{Document, Node};

use super::header::Header;
use super::timing::{TimeStep, set_sample_rate};
use crate::channel::Channel;
use crate::formats::candidate::Candidate;
use crate::formats::xml::{list_children, parse_attribute};
use crate::storage::{ReadAt, SampleOrder, StoredArray, TableLayout};
use crate::stream::Stream;

const EXTENSION_CODE: i32 = 32;
const SERIES_TYPE: &str = "CIFTI_INDEX_TYPE_SERIES";
const BRAIN_MODELS_TYPE: &str = "CIFTI_INDEX_TYPE_BRAIN_MODELS";
const PARCELS_TYPE: &str = "CIFTI_INDEX_TYPE_PARCELS";

pub fn read_stream(file: &Candidate, header: &Header, source: Arc<dyn ReadAt>) -> Result<Stream> {
    file.set_subformat_name(Some("cifti"));
    file.check_time_axis(&[0])?;
    let xml = header
        .read_extension(&*source, EXTENSION_CODE)?
        .context("it has no CIFTI extension")?;
    let xml = String::from_utf8_lossy(&xml);
    let document =
        Document::parse(xml.trim_end_matches('\0')).context("its CIFTI extension is corrupt")?;
    let version: String = parse_attribute(document.root_element(), "Version")?;
    ensure!(
        version.starts_with('2'),
        "it is CIFTI version {version}\n  help: convert it with wb_command -file-convert"
    );

    let [.., first_length, second_length, third_length] = header.parse_lengths();
    ensure!(third_length == 1, "its matrix has three dimensions");
    let mut frame_axis = (find_indices_map(&document, "0")?, first_length);
    let mut channel_axis = (find_indices_map(&document, "1")?, second_length);
    // The first dimension varies fastest, and is normally time.
    let mut order = SampleOrder::ChannelMajor;
    if get_type(channel_axis.0) == SERIES_TYPE {
        std::mem::swap(&mut frame_axis, &mut channel_axis);
        order = SampleOrder::TimeMajor;
    }
    let (frame_map, frame_count) = frame_axis;
    let (channel_map, channel_count) = channel_axis;
    let is_series = get_type(frame_map) == SERIES_TYPE;
    // A single map is a mask or an atlas.
    ensure!(
        is_series || frame_count == 1,
        "it is neither a time series nor a single map: it has {frame_count} rows of {}\n  \
         help: give a .dtseries.nii or .ptseries.nii file",
        get_type(frame_map)
    );
    let layout = TableLayout {
        row_count: frame_count,
        column_count: channel_count as usize,
        encoding: header.parse_encoding()?,
    };
    let table = StoredArray::new(source, header.get_data_offset(), layout, order).into_table()?;
    let mut stream = Stream {
        channel_template: header.create_channel_template(),
        saturation_limits: None,
        ..Stream::new(table)
    };
    set_channels(&mut stream, channel_map)?;
    if is_series {
        set_timing(file, &mut stream, frame_map)?;
    }
    Ok(stream)
}

fn find_indices_map<'a>(document: &'a Document, dimension: &str) -> Result<Node<'a, 'a>> {
    let applies_to_dimension = |node: &Node| {
        node.attribute("AppliesToMatrixDimension")
            .is_some_and(|list| list.split(',').any(|entry| entry.trim() == dimension))
    };
    let map = document.descendants().find(applies_to_dimension);
    map.with_context(|| format!("it does not describe its dimension {dimension}"))
}

fn get_type<'a>(map: Node<'a, 'a>) -> &'a str {
    map.attribute("IndicesMapToDataType").unwrap_or_default()
}

/// Returns the words in the text of the first descendant called `name`.
fn list_words<'a>(node: Node<'a, 'a>, name: &str) -> Vec<&'a str> {
    let element = node.descendants().find(|child| child.has_tag_name(name));
    let text = element.and_then(|element| element.text());
    text.unwrap_or_default().split_whitespace().collect()
}

fn set_timing(file: &Candidate, stream: &mut Stream, series: Node) -> Result<()> {
    let exponent: f64 = parse_attribute(series, "SeriesExponent")?;
    let units_per_second = 10_f64.powf(-exponent);
    let length: f64 = parse_attribute(series, "SeriesStep")?;
    let step = if series.attribute("SeriesUnit") != Some("SECOND") {
        TimeStep::OtherUnit
    } else if length > 0.0 {
        stream.start_seconds = parse_attribute::<f64>(series, "SeriesStart")? / units_per_second;
        TimeStep::Time {
            length,
            units_per_second,
        }
    } else {
        TimeStep::Missing
    };
    set_sample_rate(file, stream, step)
}

fn set_channels(stream: &mut Stream, map: Node) -> Result<()> {
    let labels = match get_type(map) {
        PARCELS_TYPE => list_children(map, "Parcel")
            .map(|parcel| parse_attribute(parcel, "Name"))
            .collect::<Result<_>>()?,
        BRAIN_MODELS_TYPE => list_brain_model_labels(map, &mut stream.structure_grids)?,
        other => bail!("its columns are {other}, not vertices, voxels or parcels"),
    };
    let column_count = stream.table.layout().column_count;
    ensure!(
        labels.len() == column_count,
        "it describes {} locations, but its matrix has {column_count}",
        labels.len()
    );
    let channels = labels
        .into_iter()
        .enumerate()
        .map(|(column, label)| Channel {
            column,
            label,
            ..stream.channel_template.clone()
        });
    stream.channels = Some(channels.collect());
    Ok(())
}

/// Returns labels such as `CORTEX_LEFT:17` for a vertex, and `THALAMUS_LEFT:40:52:33` for a voxel.
/// Adds the mesh or the voxel grid of each structure to `grids`.
fn list_brain_model_labels(map: Node, grids: &mut BTreeMap<String, String>) -> Result<Vec<String>> {
    let mut models = Vec::new();
    for model in list_children(map, "BrainModel") {
        models.push((parse_attribute::<usize>(model, "IndexOffset")?, model));
    }
    models.sort_by_key(|&(offset, _)| offset);

    let mut labels = Vec::new();
    for (offset, model) in models {
        let structure: String = parse_attribute(model, "BrainStructure")?;
        let structure = structure.trim_start_matches("CIFTI_STRUCTURE_");
        ensure!(
            offset == labels.len(),
            "{structure} starts at index {offset}, but {} locations precede it",
            labels.len()
        );
        let (grid, indices, axis_count) = match model.attribute("SurfaceNumberOfVertices") {
            Some(count) if model.attribute("ModelType") == Some("CIFTI_MODEL_TYPE_SURFACE") => (
                format!("{count} vertices"),
                list_words(model, "VertexIndices"),
                1,
            ),
            _ => (
                describe_volume(map)?,
                list_words(model, "VoxelIndicesIJK"),
                3,
            ),
        };
        grids.insert(structure.to_owned(), grid);
        for location in indices.chunks(axis_count) {
            labels.push(format!("{structure}:{}", location.join(":")));
        }
    }
    Ok(labels)
}

fn describe_volume(map: Node) -> Result<String> {
    let volume = list_children(map, "Volume").next();
    let volume = volume.context("it has voxels, but no Volume")?;
    let size: String = parse_attribute(volume, "VolumeDimensions")?;
    let mut affine = Vec::new();
    for word in list_words(volume, "TransformationMatrixVoxelIndicesIJKtoXYZ") {
        let value: f64 = word
            .parse()
            .with_context(|| format!("its affine has {word:?}"))?;
        // Adding zero removes the sign of a negative zero.
        affine.push((value * 100.0).round() / 100.0 + 0.0);
    }
    Ok(format!(
        "{} voxels with the affine {affine:?}",
        size.replace(' ', "")
    ))
}
