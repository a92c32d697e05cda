//! The quality flags of one window's channels.

use std::collections::BTreeMap;

use corral_correlator::ChannelDefect;
use corral_signal::QualityFlag;

/// The flag of each channel that has a problem, by channel index.
pub type QualityFlags = BTreeMap<usize, QualityFlag>;

/// Yields the channels that have no values: all that have a flag, except the clipped.
pub fn iterate_invalid_channels(flags: &QualityFlags) -> impl Iterator<Item = usize> {
    flags
        .iter()
        .filter(|(_, flag)| **flag != QualityFlag::Clipped)
        .map(|(&channel, _)| channel)
}

/// Adds a defect that the arithmetic found.
pub(crate) fn record_defect(flags: &mut QualityFlags, channel: usize, defect: ChannelDefect) {
    let flag = match defect {
        ChannelDefect::Constant => QualityFlag::Flat,
        ChannelDefect::NonFinite => QualityFlag::NonFinite,
    };
    record_flag(flags, channel, flag);
}

/// Adds the defect of a channel whose `power` is 0 or not finite.
pub(crate) fn record_power_defect(flags: &mut QualityFlags, channel: usize, power: f64) {
    let flag = if power.is_finite() {
        QualityFlag::Flat
    } else {
        QualityFlag::NonFinite
    };
    record_flag(flags, channel, flag);
}

/// Adds `flag`. It replaces only a `Clipped` flag from the raw samples.
pub(crate) fn record_flag(flags: &mut QualityFlags, channel: usize, flag: QualityFlag) {
    if flags
        .get(&channel)
        .is_none_or(|&flag| flag == QualityFlag::Clipped)
    {
        flags.insert(channel, flag);
    }
}
