//! MATLAB, NumPy and imaging formats. `scripts/recordings/arrays` writes the files and, with each
//! format's reference reader, their expected values.

mod assertions;
mod cifti;
mod matlab;
mod nifti;
mod numpy;
mod suite2p;
mod tiff;
