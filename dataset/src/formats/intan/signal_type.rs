//! The types of signal that Intan's systems record.

/// In the order in which a block stores them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SignalType {
    Amplifier,
    /// The low-gain amplifier that `.rhs` systems have for each electrode.
    DcAmplifier,
    /// The current that `.rhs` systems apply to each electrode.
    Stimulation,
    /// An input of the headstage, usually an accelerometer.
    AuxiliaryInput,
    SupplyVoltage,
    Temperature,
    AnalogInput,
    AnalogOutput,
    DigitalInput,
    DigitalOutput,
}

impl SignalType {
    pub fn from_code(code: u16, is_rhs: bool) -> Option<Self> {
        match (code, is_rhs) {
            (0, _) => Some(Self::Amplifier),
            (1, false) => Some(Self::AuxiliaryInput),
            (2, false) => Some(Self::SupplyVoltage),
            (3, _) => Some(Self::AnalogInput),
            (4, true) => Some(Self::AnalogOutput),
            (4, false) | (5, true) => Some(Self::DigitalInput),
            (5, false) | (6, true) => Some(Self::DigitalOutput),
            _ => None,
        }
    }

    /// Returns whether all channels of the type share one word per frame.
    pub fn is_digital(self) -> bool {
        matches!(self, Self::DigitalInput | Self::DigitalOutput)
    }

    /// Returns the stem of the type's file, and the prefix of each channel's file, in the split
    /// layouts. They do not store temperatures.
    pub fn get_file_names(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Amplifier => Some(("amplifier", "amp")),
            Self::DcAmplifier => Some(("dcamplifier", "dc")),
            Self::Stimulation => Some(("stim", "stim")),
            Self::AuxiliaryInput => Some(("auxiliary", "aux")),
            Self::SupplyVoltage => Some(("supply", "vdd")),
            Self::Temperature => None,
            Self::AnalogInput => Some(("analogin", "board")),
            Self::AnalogOutput => Some(("analogout", "board")),
            Self::DigitalInput => Some(("digitalin", "board")),
            Self::DigitalOutput => Some(("digitalout", "board")),
        }
    }
}
