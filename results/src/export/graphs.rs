//! Exports one window's network as GraphML or GEXF.
//!
//! A node's id is its channel index, because labels need not be unique.

use std::io::Write;

use anyhow::Result;
use corral_network::Edge;

use crate::RunResults;

const XML_DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
const GRAPHML_NAMESPACE: &str = "http://graphml.graphdrawing.org/xmlns";
const GEXF_NAMESPACE: &str = "http://www.gexf.net/1.2draft";

/// One window's network and its attributes.
struct Graph {
    /// The window's index and bounds, by name.
    attributes: Vec<(&'static str, f64)>,
    /// The window's label and condition, and the run's findings, by name. They are escaped for XML.
    text_attributes: Vec<(&'static str, String)>,
    /// The name of each node attribute, and its value for each channel that has one.
    node_attributes: Vec<(&'static str, Vec<Option<f64>>)>,
    edges: Vec<Edge>,
    /// One lag for each edge, or none.
    lags: Vec<i32>,
}

impl Graph {
    fn read(results: &RunResults, window_index: usize) -> Result<Self> {
        let window = &results.windows[window_index];
        let mut attributes = vec![
            ("window", window_index as f64),
            ("start", window.start as f64),
            ("end", window.end as f64),
        ];
        if let Some(seconds) = window.start_seconds {
            attributes.push(("start_s", seconds));
        }
        if let Some(seconds) = window.end_seconds {
            attributes.push(("end_s", seconds));
        }
        attributes.extend(window.event.map(|index| ("event", index as f64)));
        if let Some(seconds) = window.event_time_seconds {
            attributes.push(("event_time_s", seconds));
        }

        let mut text_attributes = Vec::new();
        if let Some(condition) = &window.condition {
            text_attributes.push(("condition", escape_xml(condition)));
        }
        if let Some(label) = &window.label {
            text_attributes.push(("window_label", escape_xml(label)));
        }
        let findings = results.read_findings()?.into_iter();
        let messages: Vec<String> = findings.map(|finding| finding.message).collect();
        if !messages.is_empty() {
            text_attributes.push(("findings", escape_xml(&messages.join("\n"))));
        }

        let mut node_attributes = vec![
            (
                "x",
                results.channels.iter().map(|channel| channel.x).collect(),
            ),
            (
                "y",
                results.channels.iter().map(|channel| channel.y).collect(),
            ),
        ];
        for (name, array) in results.open_node_metrics()? {
            let values = array.read_row::<f32>(window_index)?;
            let values = values
                .into_iter()
                .map(|value| (!value.is_nan()).then_some(value.into()));
            node_attributes.push((name, values.collect()));
        }

        let edges = results.read_edges_or_pairs(window_index)?;
        let lags = results.read_edge_lags(window_index, &edges)?;
        Ok(Self {
            attributes,
            text_attributes,
            node_attributes,
            edges,
            lags,
        })
    }

    /// Iterates over the names and values of the attributes that node `id` has.
    fn iterate_node_values(&self, id: usize) -> impl Iterator<Item = (&'static str, f64)> {
        self.node_attributes
            .iter()
            .filter_map(move |(name, values)| Some((*name, values[id]?)))
    }
}

/// Writes the network of window `window_index` as a GraphML document.
pub fn write_graphml(
    results: &RunResults,
    window_index: usize,
    output: &mut impl Write,
) -> Result<()> {
    let graph = Graph::read(results, window_index)?;
    writeln!(output, "{XML_DECLARATION}")?;
    writeln!(output, r#"<graphml xmlns="{GRAPHML_NAMESPACE}">"#)?;

    let mut declare_key = |domain: &str, name: &str, value_type: &str| {
        writeln!(
            output,
            r#"<key id="{name}" for="{domain}" attr.name="{name}" attr.type="{value_type}"/>"#
        )
    };
    for (name, _) in &graph.attributes {
        declare_key("graph", name, "double")?;
    }
    for (name, _) in &graph.text_attributes {
        declare_key("graph", name, "string")?;
    }
    for (name, _) in &graph.node_attributes {
        declare_key("node", name, "double")?;
    }
    declare_key("node", "label", "string")?;
    declare_key("edge", "weight", "double")?;
    if results.has_lags() {
        declare_key("edge", "lag", "double")?;
    }

    writeln!(output, r#"<graph edgedefault="undirected">"#)?;
    for (name, value) in &graph.attributes {
        writeln!(output, r#"<data key="{name}">{value}</data>"#)?;
    }
    for (name, text) in &graph.text_attributes {
        writeln!(output, r#"<data key="{name}">{text}</data>"#)?;
    }
    for (id, channel) in results.channels.iter().enumerate() {
        let label = escape_xml(&channel.label);
        write!(
            output,
            r#"<node id="{id}"><data key="label">{label}</data>"#
        )?;
        for (name, value) in graph.iterate_node_values(id) {
            write!(output, r#"<data key="{name}">{value}</data>"#)?;
        }
        writeln!(output, "</node>")?;
    }
    for (edge_index, edge) in graph.edges.iter().enumerate() {
        let [i, j] = edge.endpoints;
        let r = edge.r;
        write!(
            output,
            r#"<edge source="{i}" target="{j}"><data key="weight">{r}</data>"#
        )?;
        if let Some(lag) = graph.lags.get(edge_index) {
            write!(output, r#"<data key="lag">{lag}</data>"#)?;
        }
        writeln!(output, "</edge>")?;
    }
    Ok(writeln!(output, "</graph>\n</graphml>")?)
}

/// Writes the network of window `window_index` as a GEXF 1.2 document.
pub fn write_gexf(
    results: &RunResults,
    window_index: usize,
    output: &mut impl Write,
) -> Result<()> {
    let graph = Graph::read(results, window_index)?;
    write_gexf_header(&graph, results.has_lags(), output)?;

    writeln!(output, "<nodes>")?;
    for (id, channel) in results.channels.iter().enumerate() {
        let label = escape_xml(&channel.label);
        write!(output, r#"<node id="{id}" label="{label}"><attvalues>"#)?;
        for (name, value) in graph.iterate_node_values(id) {
            write!(output, r#"<attvalue for="{name}" value="{value}"/>"#)?;
        }
        write!(output, "</attvalues>")?;
        if let (Some(x), Some(y)) = (channel.x, channel.y) {
            write!(output, r#"<viz:position x="{x}" y="{y}" z="0"/>"#)?;
        }
        writeln!(output, "</node>")?;
    }
    writeln!(output, "</nodes>\n<edges>")?;
    for (id, edge) in graph.edges.iter().enumerate() {
        let [i, j] = edge.endpoints;
        let r = edge.r;
        write!(
            output,
            r#"<edge id="{id}" source="{i}" target="{j}" weight="{r}">"#
        )?;
        if let Some(lag) = graph.lags.get(id) {
            write!(
                output,
                r#"<attvalues><attvalue for="lag" value="{lag}"/></attvalues>"#
            )?;
        }
        writeln!(output, "</edge>")?;
    }
    Ok(writeln!(output, "</edges>\n</graph>\n</gexf>")?)
}

/// Writes everything before the nodes. The graph's attributes go in its description, and the
/// numeric ones in its name too.
fn write_gexf_header(graph: &Graph, has_lags: bool, output: &mut impl Write) -> Result<()> {
    let attributes: Vec<_> = graph
        .attributes
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let graph_name = attributes.join(" ");
    let mut description = graph_name.clone();
    for (name, text) in &graph.text_attributes {
        description += &format!("\n{name}={text}");
    }
    writeln!(output, "{XML_DECLARATION}")?;
    writeln!(
        output,
        r#"<gexf xmlns="{GEXF_NAMESPACE}" xmlns:viz="{GEXF_NAMESPACE}/viz" version="1.2">"#
    )?;
    writeln!(
        output,
        "<meta><creator>corral</creator><description>{description}</description></meta>"
    )?;
    writeln!(
        output,
        r#"<graph mode="static" defaultedgetype="undirected" name="{graph_name}">"#
    )?;
    writeln!(output, r#"<attributes class="node">"#)?;
    for (name, _) in &graph.node_attributes {
        writeln!(
            output,
            r#"<attribute id="{name}" title="{name}" type="double"/>"#
        )?;
    }
    write!(output, "</attributes>")?;
    if has_lags {
        let attribute = r#"<attribute id="lag" title="lag" type="integer"/>"#;
        write!(
            output,
            r#"<attributes class="edge">{attribute}</attributes>"#
        )?;
    }
    Ok(writeln!(output)?)
}

/// Escapes `text` for use in an element or in a double-quoted attribute.
fn escape_xml(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '<' | '>' | '&' | '"' | '\t' | '\n' | '\r' => {
                escaped += &format!("&#{};", u32::from(character));
            }
            // XML 1.0 cannot represent these, even as character references.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_control_characters_are_replaced() {
        assert_eq!(
            escape_xml("<a \"é\">&\n\x07"),
            "&#60;a &#34;é&#34;&#62;&#38;&#10;\u{fffd}"
        );
    }
}
