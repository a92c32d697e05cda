//! What the headers of a SEG-Y file mean, in `info`, `correlate`, `stack`, `migrate` and virtual
//! datasets.

mod encoding;
mod file_layout;
mod models;
mod test_file;
mod trace_headers;
