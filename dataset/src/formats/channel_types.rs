//! The channel types of BIDS, MNE, EEGLAB and FieldTrip.

use super::channel_kinds::{classify_label, get_first_word};
use crate::channel::ChannelKind;

const REFERENCE_TYPES: [&str; 8] = [
    "ref",
    "reference",
    "gnd",
    "ground",
    "megref",
    "refmag",
    "refgrad",
    "refplanar",
];
const AUXILIARY_TYPES: [&str; 42] = [
    "acc",
    "accel",
    "adc",
    "analog",
    "audio",
    "aux",
    "bio",
    "chpi",
    "clock",
    "dac",
    "digital",
    "ecg",
    "ekg",
    "emg",
    "eog",
    "exci",
    "eye",
    "eyegaze",
    "gof",
    "gsr",
    "gyro",
    "headloc",
    "heog",
    "hlu",
    "ias",
    "misc",
    "ppg",
    "pulse",
    "pupil",
    "reserved",
    "resp",
    "respiration",
    "status",
    "stim",
    "sync",
    "sysclock",
    "syst",
    "temp",
    "temperature",
    "trig",
    "trigger",
    "veog",
];

/// Classifies a channel by the first word of its type, as in `digital trigger`, or else by its
/// label. Unlike a type, a label such as `TEMP3` may name an electrode.
pub fn classify_channel(label: &str, channel_type: &str) -> ChannelKind {
    let channel_type = get_first_word(channel_type);
    if REFERENCE_TYPES.contains(&&*channel_type) {
        ChannelKind::Reference
    } else if AUXILIARY_TYPES.contains(&&*channel_type) {
        ChannelKind::Auxiliary
    } else {
        classify_label(label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_decides_unless_the_type_is_a_reference_or_another_sensor() {
        for (label, channel_type, expected) in [
            ("LEOG", "EEG", ChannelKind::Auxiliary),
            ("Ref", "", ChannelKind::Reference),
            ("TEMP3", "SEEG", ChannelKind::Neural),
            ("A1", "digital trigger", ChannelKind::Auxiliary),
            ("A2", "ref_meg", ChannelKind::Reference),
        ] {
            assert_eq!(classify_channel(label, channel_type), expected, "{label}");
        }
    }
}
