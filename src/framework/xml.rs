//! Listings in XML.

const MAX_NODES: u32 = 20_000_000;

pub fn parse(text: &str) -> Result<roxmltree::Document<'_>, String> {
    let options = roxmltree::ParsingOptions { nodes_limit: MAX_NODES, ..Default::default() };
    roxmltree::Document::parse_with_options(text, options).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn bombs_are_refused() {
        assert!(super::parse(&"<a>".repeat(200_000)).is_err());
        assert!(super::parse(r#"<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>"#).is_err());
    }
}
