//! Formats that corral cannot read. They are detected so that the error can say how to convert them.

use anyhow::bail;

use super::candidate::{Candidate, Format};

struct UnsupportedFormat {
    signature: &'static [u8],
    description: &'static str,
    help: &'static str,
}

const PYTHON_HELP: &str = "use corral's Python package: load it with neo or SpikeInterface, and pass \
    that object to corral.correlate";
const NEV_HELP: &str = "give the .ns1 to .ns6 file of the same name, which holds the samples";

/// Listed apart, because `.pl2` lacks this signature and a text file can start with it.
const PLEXON_FORMAT: UnsupportedFormat = UnsupportedFormat {
    signature: b"PLEX",
    description: "a Plexon file",
    help: PYTHON_HELP,
};

const UNSUPPORTED_FORMATS: &[UnsupportedFormat] = &[
    UnsupportedFormat {
        signature: b"MCSSTRM ",
        description: "an MC_Rack .mcd file",
        help: "convert it with MC_DataTool to binary with a header, or with Multi Channel DataManager to HDF5",
    },
    UnsupportedFormat {
        signature: b"AxionBio",
        description: "an Axion file",
        help: "load a well with Axion's AxionFileLoader in MATLAB, and save its voltages as a .mat file",
    },
    UnsupportedFormat {
        signature: b"\0\0\0\x64\0\0\0\x1f\0\0\0\x14",
        description: "a FIF file",
        help: "use corral's Python package: load it with raw = mne.io.read_raw_fif(path), and call \
               corral.correlate(raw)",
    },
    UnsupportedFormat {
        signature: b"######## Neuralynx",
        description: "a Neuralynx file",
        help: PYTHON_HELP,
    },
    UnsupportedFormat {
        signature: b"header.format = 'Open Ephys",
        description: "in the legacy Open Ephys format",
        help: PYTHON_HELP,
    },
    UnsupportedFormat {
        signature: b"NEURALEV",
        description: "a Blackrock .nev file",
        help: NEV_HELP,
    },
    UnsupportedFormat {
        signature: b"BREVENTS",
        description: "a Blackrock .nev file",
        help: NEV_HELP,
    },
    UnsupportedFormat {
        signature: b"PK\x03\x04",
        description: "a zip archive, as .npz and .xlsx files are",
        help: "unpack it, or save the table as CSV",
    },
    UnsupportedFormat {
        signature: b"\x1f\x8b",
        description: "compressed with gzip",
        help: "unpack it with gunzip",
    },
];

pub const FORMAT: Format = Format {
    name: "not decoded",
    detect: |file| !file.is_declared_raw() && find_format(file).is_some(),
    read: |file| {
        let format = find_format(file).expect("the format was detected");
        bail!("it is {}\n  help: {}", format.description, format.help)
    },
};

fn find_format(file: &Candidate) -> Option<&'static UnsupportedFormat> {
    let is_binary = file.head.contains(&0);
    if file.has_extension(&["plx", "pl2"])
        || (is_binary && file.head.starts_with(PLEXON_FORMAT.signature))
    {
        return Some(&PLEXON_FORMAT);
    }
    UNSUPPORTED_FORMATS
        .iter()
        .find(|format| file.head.starts_with(format.signature))
}
