//! Tells electrodes from other sensors, in the formats that have only a label and a unit for that.

use crate::channel::{Channel, ChannelKind};
use crate::table::split_words;

/// The signal types of EDF+ and MNE that are not brain activity. A label starts with its type.
const AUXILIARY_TYPES: [&str; 13] = [
    "bio", "erg", "event", "light", "mcg", "misc", "photic", "pleth", "pulse", "resp", "sao2",
    "spo2", "stim",
];
/// Heart, eye and muscle electrodes. Their labels often add a letter, as `HEOG` and `VEOGb` do.
const BODY_ELECTRODE_TYPES: [&str; 4] = ["ecg", "ekg", "emg", "eog"];
const MAX_BODY_ELECTRODE_WORD_LENGTH: usize = 5;
/// These may be followed by a number, as in `Trigger1`.
const TRIGGER_LABELS: [&str; 3] = ["response", "status", "trigger"];
/// MNE's trigger channels have three digits, as in `STI 014`. The contacts of an electrode have fewer.
const STIMULUS_DIGIT_COUNT: usize = 3;
pub const REFERENCE_LABELS: [&str; 4] = ["ref", "reference", "gnd", "ground"];

/// Returns the kind of channel that `label` names.
pub fn classify_label(label: &str) -> ChannelKind {
    let lowercase_label = label.to_lowercase();
    let signal_type = lowercase_label.split(' ').next().unwrap_or_default();
    // In a derivation such as `EEG Fp1-Ref`, the second electrode does not determine the kind.
    let first_electrode = match label.split_once('-') {
        Some((electrode, _)) if electrode.len() > 1 => electrode,
        _ => label,
    };
    let is_body_electrode = split_words(first_electrode).iter().any(|word| {
        word.len() <= MAX_BODY_ELECTRODE_WORD_LENGTH
            && BODY_ELECTRODE_TYPES.iter().any(|name| word.contains(name))
    });
    let first_word = get_first_word(label);
    let digit_count = label.bytes().filter(u8::is_ascii_digit).count();
    let is_trigger = TRIGGER_LABELS.contains(&first_word.as_str())
        || (first_word == "sti" && digit_count == STIMULUS_DIGIT_COUNT);
    if REFERENCE_LABELS.contains(&lowercase_label.as_str()) {
        ChannelKind::Reference
    } else if is_body_electrode || is_trigger || AUXILIARY_TYPES.contains(&signal_type) {
        ChannelKind::Auxiliary
    } else {
        ChannelKind::Neural
    }
}

/// Returns the leading letters, in lower case.
pub fn get_first_word(text: &str) -> String {
    let mut words = text.trim().split(|c: char| !c.is_alphabetic());
    words.next().unwrap_or_default().to_lowercase()
}

/// Sets the kind of each neural channel to `classify`'s, unless none would remain. A recording of
/// only muscles or analog inputs thus keeps them apart from its status and sync channels.
pub fn assign_kinds(channels: &mut [Channel], classify: impl Fn(&Channel) -> ChannelKind) {
    let is_neural = |channel: &Channel| channel.kind == ChannelKind::Neural;
    let keeps_neural_channel = channels
        .iter()
        .any(|channel| is_neural(channel) && classify(channel) == ChannelKind::Neural);
    if keeps_neural_channel {
        for channel in channels.iter_mut().filter(|channel| is_neural(channel)) {
            channel.kind = classify(channel);
        }
    }
}

/// Marks the neural channels for which `is_auxiliary` holds, unless none would remain.
pub fn mark_auxiliary(channels: &mut [Channel], is_auxiliary: impl Fn(&Channel) -> bool) {
    assign_kinds(channels, |channel| {
        if is_auxiliary(channel) {
            ChannelKind::Auxiliary
        } else {
            ChannelKind::Neural
        }
    });
}

/// Sets the kinds by label. If any neural channel is a voltage, those in other units are auxiliary.
pub fn assign_kinds_by_label_and_unit(channels: &mut [Channel]) {
    assign_kinds(channels, |channel| classify_label(&channel.label));
    let has_voltage = channels
        .iter()
        .any(|channel| channel.kind == ChannelKind::Neural && channel.unit == "uV");
    if has_voltage {
        mark_auxiliary(channels, |channel| {
            !matches!(channel.unit.as_str(), "uV" | "")
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_of_other_sensors_are_told_from_similar_electrode_labels() {
        let auxiliary_labels = [
            "ECG",
            "EKG1",
            "EEG EKG1-REF",
            "EOG horizontal",
            "VEOGb",
            "L-EOG",
            "Chin EMG",
            "Resp oro-nasal",
            "STI 014",
            "STI101",
            "Trigger1",
        ];
        for label in auxiliary_labels {
            assert_eq!(classify_label(label), ChannelKind::Auxiliary, "{label}");
        }
        for label in [
            "ECoG 12",
            "EEG F1-Ref",
            "Fp1-EOG",
            "TEMP3",
            "STIM4",
            "STI12",
            "EXG1",
        ] {
            assert_eq!(classify_label(label), ChannelKind::Neural, "{label}");
        }
        assert_eq!(classify_label("REF"), ChannelKind::Reference);
    }
}
