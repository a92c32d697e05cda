//! The geometry of Neuropixels probes, and the table of SpikeGLX that selects their electrodes.
//!
//! Positions are in micrometres. As in probeinterface, y is 0 at the lowest row, and x at the first
//! column of an odd row of the first shank.

/// The number of channels, and so of electrodes in a bank.
const BANK_SIZE: u32 = 384;

/// The layout of a probe's `imroTbl`.
#[derive(Clone, Copy, PartialEq)]
pub enum ImroFormat {
    /// `(channel bank reference ap_gain lf_gain ...)`, for the first generation.
    Banks,
    /// `(group bank_a bank_b)`, for the switchable Ultra probe. The header has the gains.
    Groups,
    /// `(channel bank reference electrode)`, or with the shank after the channel.
    Electrodes { gain: f64 },
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub imro_format: ImroFormat,
    column_count: u32,
    column_pitch: f64,
    row_pitch: f64,
    /// How far even rows are to the right of odd rows.
    stagger: f64,
    shank_pitch: f64,
}

/// The indices of an electrode.
pub struct Site {
    pub shank: u32,
    pub column: u32,
    pub row: u32,
}

impl Probe {
    /// Looks up a part number, such as `NP2013`.
    pub fn from_part_number(part_number: &str) -> Option<Self> {
        let model = match part_number {
            "PRB_1_2_0480_2" | "PRB_1_4_0480_1" | "PRB_1_4_0480_1_C" => 1000,
            "PRB2_1_2_0640_0" => 2000,
            "PRB2_4_2_0640_0" => 2010,
            _ => part_number.strip_prefix("NP")?.parse().ok()?,
        };
        Self::from_model(model)
    }

    /// Looks up a value of `imDatPrb_type`, which can stand for several part numbers.
    pub fn from_type_code(type_code: u32) -> Option<Self> {
        Self::from_model(match type_code {
            0 => 1000,
            21 => 2000,
            24 => 2010,
            model => model,
        })
    }

    fn from_model(model: u32) -> Option<Self> {
        let (column_count, column_pitch, row_pitch, stagger) = match model {
            1000 | 1001 | 1010..=1014 => (2, 32.0, 20.0, 16.0),
            1015..=1017 => (2, 32.0, 20.0, 0.0),
            1020 | 1021 | 1030 | 1031 => (2, 87.0, 20.0, 16.0),
            1022 | 1032 | 1033 | 1040..=1042 | 1050 | 1051 => (2, 103.0, 20.0, 0.0),
            1100 | 1110 => (8, 6.0, 6.0, 0.0),
            1120 => (2, 4.5, 4.5, 0.0),
            1121 => (1, 0.0, 3.0, 0.0),
            1122 => (16, 3.0, 3.0, 0.0),
            1123 => (12, 4.5, 4.5, 0.0),
            1200 | 1210 => (2, 32.0, 31.0, 20.0),
            1300 | 1400 => (2, 48.0, 20.0, 0.0),
            2000 | 2003..=2005 | 2010 | 2013 | 2014 | 2020 | 2021 => (2, 32.0, 15.0, 0.0),
            2006 => (2, 32.0, 15.0, 16.0),
            2022 => (2, 20.0, 15.0, 16.0),
            2300 => (2, 48.0, 15.0, 0.0),
            3000 => (1, 0.0, 15.0, 0.0),
            3010..=3012 | 3020..=3024 => (2, 32.0, 15.0, 0.0),
            _ => return None,
        };
        let imro_format = match model {
            1110 => ImroFormat::Groups,
            ..2000 | 3000 => ImroFormat::Banks,
            2000 | 2010 => ImroFormat::Electrodes { gain: 80.0 },
            _ => ImroFormat::Electrodes { gain: 100.0 },
        };
        Some(Self {
            imro_format,
            column_count,
            column_pitch,
            row_pitch,
            stagger,
            shank_pitch: if model == 2022 { 2141.45 } else { 250.0 },
        })
    }

    pub fn compute_position(&self, site: &Site) -> [f64; 2] {
        let stagger = if site.row.is_multiple_of(2) {
            self.stagger
        } else {
            0.0
        };
        let x_on_shank = f64::from(site.column) * self.column_pitch + stagger;
        [
            x_on_shank + f64::from(site.shank) * self.shank_pitch,
            f64::from(site.row) * self.row_pitch,
        ]
    }

    /// Returns the electrode that `imro_table`, a header followed by entries, connects to `channel`.
    pub fn find_site(&self, imro_table: &[&str], channel: u16) -> Option<Site> {
        let entry = imro_table.get(usize::from(channel) + 1);
        let get_field = |index| parse_imro_field(entry?, index).map(u32::from);
        let (shank, electrode) = match self.imro_format {
            ImroFormat::Groups => return find_grouped_site(imro_table, channel.into()),
            ImroFormat::Banks => (0, get_field(1)? * BANK_SIZE + u32::from(channel)),
            ImroFormat::Electrodes { .. } => match get_field(4) {
                Some(electrode) => (get_field(1)?, electrode),
                None => (0, get_field(3)?),
            },
        };
        Some(Site {
            shank,
            column: electrode % self.column_count,
            row: electrode / self.column_count,
        })
    }

    /// Returns the amplifier gain of `channel` in the AP band, or else in the LF band.
    pub fn find_gain(&self, imro_table: &[&str], channel: u16, is_ap_band: bool) -> Option<f64> {
        let entry_index = match self.imro_format {
            ImroFormat::Electrodes { gain } => return Some(gain),
            ImroFormat::Groups => 0,
            ImroFormat::Banks => usize::from(channel) + 1,
        };
        let field_index = if is_ap_band { 3 } else { 4 };
        parse_imro_field(imro_table.get(entry_index)?, field_index).map(f64::from)
    }
}

fn parse_imro_field(entry: &str, index: usize) -> Option<u16> {
    entry.split([' ', ',']).nth(index)?.parse().ok()
}

/// The switchable Ultra probe has 24 groups of 16 channels: the even or the odd ones of 32
/// consecutive channels. A group covers 2 columns and 8 rows, and a bank 8 columns and 48 rows.
fn find_grouped_site(imro_table: &[&str], channel: u32) -> Option<Site> {
    const ALL_COLUMNS_MODE: u16 = 2;
    const OUTER_COLUMNS_MODE: u16 = 1;
    /// The pair of columns of each of 4 consecutive groups, in even and in odd banks.
    const COLUMN_PAIRS: [[u32; 4]; 2] = [[0, 3, 1, 2], [1, 2, 0, 3]];

    let parity = channel % 2;
    let group = channel / 32 * 2 + parity;
    let index_in_group = channel % 32 / 2;
    let find_column = |bank: u32| {
        let pair = COLUMN_PAIRS[bank as usize % 2][group as usize % 4];
        2 * pair + (index_in_group + parity + bank / 4) % 2
    };
    let entry = imro_table.get(group as usize + 1)?;
    let mut bank = u32::from(parse_imro_field(entry, 1)?);
    let mode = parse_imro_field(imro_table[0], 1)?;
    let is_outer_column = matches!(find_column(bank), 0 | 2 | 5 | 7);
    if mode != ALL_COLUMNS_MODE && is_outer_column != (mode == OUTER_COLUMNS_MODE) {
        bank = parse_imro_field(entry, 2)?.into();
    }
    let row_in_group = if parity == 0 {
        index_in_group / 2
    } else {
        7 - index_in_group / 2
    };
    Some(Site {
        shank: 0,
        column: find_column(bank),
        row: 48 * bank + 8 * (group / 4) + row_in_group,
    })
}
