//! A study's recordings, and those of them that are its members.

use corral_coordinator::Manifest;
use corral_dataset::Source;

/// One recording of the command.
pub struct StudyRecording {
    pub directory_name: String,
    pub source: Source,
    /// Its value for each of the study's factors.
    pub factors: Vec<String>,
    pub state: RecordingState,
}

/// What the study does with a recording.
pub enum RecordingState {
    /// An earlier command finished it.
    Done,
    /// An earlier command finished it, and its files have new paths or accepted change times. This
    /// is its manifest with those.
    Updated(Box<Manifest>),
    /// It is the member with this index.
    Pending(usize),
    /// It cannot be analysed, for this reason.
    Failed(String),
}

/// A recording that this run computes.
pub type Member = crate::nested::Member<MemberDetails>;

/// What a study records about a member.
pub struct MemberDetails {
    pub source: Source,
    /// Whether to discard the partitions that an interrupted command committed.
    pub must_restart: bool,
}
