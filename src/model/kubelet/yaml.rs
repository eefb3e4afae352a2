//! YAML as the kubelet reads it: the first document, with the booleans and merge keys of YAML 1.1.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

/// Aliases can make a small file expand without bound.
const MAX_SIZE: usize = 4 << 20;
const MAX_DEPTH: usize = 100;
const MERGE_KEY: &str = "<<";

/// Errors give the line and the cause.
pub fn first_document(text: &str) -> Result<Value, String> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, anchors: BTreeMap::new(), size: 0, line: 1 };
    let document = reader.next_node(0).map_err(|cause| format!("line {}: {cause}", reader.line))?;
    document.map(|node| node.value).ok_or_else(|| "it is empty".into())
}

#[derive(Clone)]
struct Node {
    value: Value,
    size: usize,
    height: usize,
}

struct Reader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    /// Roughly the bytes built so far.
    size: usize,
    line: usize,
}

impl<'a> Reader<'a> {
    /// Nothing at the end of a sequence, a mapping or the text.
    fn next_node(&mut self, depth: usize) -> Result<Option<Node>, String> {
        let (size_before, mut height) = (self.size, 0);
        let mut children = |reader: &mut Self| -> Result<Vec<Value>, String> {
            let mut values = Vec::new();
            while let Some(child) = reader.next_node(depth + 1)? {
                height = height.max(child.height + 1);
                values.push(child.value);
            }
            Ok(values)
        };
        let (value, anchor) = match self.next_event()? {
            _ if depth > MAX_DEPTH => return Err("it is nested too deeply".into()),
            Event::StreamStart | Event::DocumentStart(_) => return self.next_node(depth),
            Event::Scalar(text, style, anchor, tag) => {
                self.size += text.len();
                let is_text =
                    style != ScalarStyle::Plain || tag.is_some_and(|it| it.suffix == "str");
                (if is_text { text.into() } else { plain_scalar(&text) }, anchor)
            }
            Event::SequenceStart(anchor, _) => (children(self)?.into(), anchor),
            Event::MappingStart(anchor, _) => (mapping(children(self)?).into(), anchor),
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("an alias is inside its own anchor")?;
                (self.size, height) = (self.size + node.size, node.height);
                (node.value.clone(), 0)
            }
            _ => return Ok(None),
        };
        self.size += size_of::<Value>();
        let node = Node { value, size: self.size - size_before, height };
        if anchor != 0 {
            self.size += node.size;
            self.anchors.insert(anchor, node.clone());
        }
        if self.size > MAX_SIZE || height > MAX_DEPTH {
            return Err("it expands to far more than a configuration".into());
        }
        Ok(Some(node))
    }

    fn next_event(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(format!("not valid YAML or JSON: {}", error.info()))
            }
            None => Ok(Event::StreamEnd),
        }
    }
}

fn plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        // No setting that the guard reads is a number, so the value does not matter.
        _ if text.parse::<i64>().is_ok() => 0.into(),
        _ => text.into(),
    }
}

/// As in the kubelet's YAML library, whatever comes later wins, a merge too.
fn mapping(keys_and_values: Vec<Value>) -> Map<String, Value> {
    let mut map = Map::new();
    let mut items = keys_and_values.into_iter();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        match (key, value) {
            (Value::String(key), Value::Object(merged)) if key == MERGE_KEY => map.extend(merged),
            (Value::String(key), Value::Array(all)) if key == MERGE_KEY => {
                map.extend(all.iter().rev().filter_map(Value::as_object).flat_map(Map::clone));
            }
            (Value::String(key), value) => drop(map.insert(key, value)),
            _ => {}
        }
    }
    map
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_would_exhaust_the_memory_or_the_stack_are_refused() {
        let doubling: String =
            (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert!(first_document(&format!("a0: &a0 x\n{doubling}")).unwrap_err().contains("expands"));
        assert!(first_document(&"- ".repeat(5000)).unwrap_err().contains("nested"));
    }
}
