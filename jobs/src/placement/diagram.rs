//! The elements of the data-flow diagram that `--dry-run` prints.

use corral_common::format_thousands;

/// Formats a site and the operators that run there, as `[title]  read -> stack`.
pub(crate) fn format_site(title: &str, operator_names: &[&str]) -> String {
    format!("[{title}]  {}", operator_names.join(" -> "))
}

/// Formats a two-line arrow between sites, labelled with `transfer_bytes` and `label_suffix`.
pub(crate) fn format_link(transfer_bytes: u64, label_suffix: &str) -> [String; 2] {
    [
        format!(
            "    |  about {} bytes{label_suffix}",
            format_thousands(transfer_bytes)
        ),
        "    v".to_owned(),
    ]
}
