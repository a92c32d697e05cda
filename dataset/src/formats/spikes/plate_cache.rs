//! Keeps the parsed wells of a plate until a study has opened each of them.
//!
//! A study opens a file without `--stream`, learns its wells from the error, and then opens each
//! well. Only that error stores a plate, and opening a well removes it from the plate.

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::Result;
use corral_common::format_count;
use parking_lot::Mutex;

use super::grouping::SpikeStream;
use crate::fingerprint::FileIdentity;
use crate::formats::candidate::Candidate;
use crate::read_options::ReadOptions;
use crate::spike_file::SpikeFile;
use crate::stream::StreamInfo;

/// Above this total, the oldest plates are dropped. A spike takes 8 bytes.
const MAX_CACHED_SPIKES: usize = 32 << 20;
const MAX_CACHED_PLATES: usize = 256;

static PLATES: Mutex<VecDeque<Plate>> = Mutex::new(VecDeque::new());

#[derive(PartialEq)]
struct PlateKey {
    path: PathBuf,
    identity: FileIdentity,
    /// Without the stream.
    options: ReadOptions,
}

struct Plate {
    key: PlateKey,
    streams: Vec<StreamInfo>,
    /// For each stream, `None` once it has been opened.
    wells: Vec<Option<SpikeFile>>,
}

impl Plate {
    fn new(key: PlateKey, wells: Vec<SpikeStream>) -> Self {
        Self {
            key,
            streams: wells.iter().map(describe_well).collect(),
            wells: wells.into_iter().map(|well| Some(well.spikes)).collect(),
        }
    }

    /// Removes the well that `--stream` selects. Returns `None` if it was removed before.
    fn take_well(&mut self, file: &Candidate) -> Result<Option<SpikeFile>> {
        let index = file.select_stream(self.streams.iter().cloned().zip(0..).collect())?;
        Ok(self.wells.get_mut::<usize>(index).and_then(Option::take))
    }

    fn count_spikes(&self) -> usize {
        self.wells
            .iter()
            .flatten()
            .map(SpikeFile::count_spikes)
            .sum()
    }
}

/// Returns the stream that `--stream` selects. Calls `parse_file` unless that stream is cached.
pub fn read_selected_stream(
    file: &Candidate,
    parse_file: impl FnOnce() -> Result<Vec<SpikeStream>>,
) -> Result<SpikeFile> {
    let key = PlateKey {
        path: file.path.to_owned(),
        identity: file.read_identity()?,
        options: ReadOptions {
            stream: None,
            ..file.options.clone()
        },
    };
    if let Some(well) = take_cached_well(file, &key)? {
        return Ok(well);
    }
    let streams = parse_file()?;
    if !has_wells(&streams) {
        return select_stream(file, streams);
    }
    let mut plate = Plate::new(key, streams);
    let result = plate.take_well(file);
    if result.is_err() && file.options.stream.is_none() {
        store_plate(plate);
    }
    Ok(result?.expect("a new plate has all of its wells"))
}

/// Returns the stream that `--stream` selects, and caches none.
pub fn select_stream(file: &Candidate, mut streams: Vec<SpikeStream>) -> Result<SpikeFile> {
    if !has_wells(&streams) {
        let stream = streams.pop();
        return Ok(stream.map_or_else(|| SpikeFile::new(Vec::new(), None), |stream| stream.spikes));
    }
    let wells = streams.into_iter();
    file.select_stream(
        wells
            .map(|well| (describe_well(&well), well.spikes))
            .collect(),
    )
}

fn has_wells(streams: &[SpikeStream]) -> bool {
    streams.iter().any(|stream| !stream.name.is_empty())
}

fn describe_well(SpikeStream { name, spikes }: &SpikeStream) -> StreamInfo {
    let channels = format_count(spikes.channels.len() as u64, "channel");
    let spikes = format_count(spikes.count_spikes() as u64, "spike");
    StreamInfo::new_separate_recording(name, format!("{channels}, {spikes}"))
}

fn take_cached_well(file: &Candidate, key: &PlateKey) -> Result<Option<SpikeFile>> {
    let mut plates = PLATES.lock();
    let Some(index) = plates.iter().position(|plate| plate.key == *key) else {
        return Ok(None);
    };
    let is_new_study = file.options.stream.is_none();
    if is_new_study && plates[index].wells.iter().any(Option::is_none) {
        plates.remove(index);
        return Ok(None);
    }
    let well = plates[index].take_well(file)?;
    if plates[index].wells.iter().all(Option::is_none) {
        plates.remove(index);
    }
    Ok(well)
}

fn store_plate(plate: Plate) {
    let mut plates = PLATES.lock();
    plates.retain(|stored| stored.key.path != plate.key.path);
    let mut spike_count =
        plate.count_spikes() + plates.iter().map(Plate::count_spikes).sum::<usize>();
    while (spike_count > MAX_CACHED_SPIKES || plates.len() >= MAX_CACHED_PLATES)
        && let Some(oldest) = plates.pop_front()
    {
        spike_count -= oldest.count_spikes();
    }
    plates.push_back(plate);
}
