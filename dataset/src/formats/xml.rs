//! Accessors for the XML in CIFTI and OME-TIFF files.

use std::str::FromStr;

use anyhow::{Context, Result};
use roxmltree::Node;

/// Returns the child elements called `name`, in any namespace.
pub fn list_children<'a>(node: Node<'a, 'a>, name: &str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children()
        .filter(move |child| child.tag_name().name() == name)
}

/// Returns `None` if `node` lacks the attribute.
pub fn parse_optional_attribute<T: FromStr>(node: Node, name: &str) -> Result<Option<T>> {
    let element = node.tag_name().name();
    let parse_value = |text: &str| {
        let value = text.trim().parse().ok();
        value.with_context(|| format!("its XML element {element} has the invalid {name} {text:?}"))
    };
    node.attribute(name).map(parse_value).transpose()
}

pub fn parse_attribute<T: FromStr>(node: Node, name: &str) -> Result<T> {
    let element = node.tag_name().name();
    parse_optional_attribute(node, name)?
        .with_context(|| format!("its XML element {element} has no {name}"))
}
