//! YAML as the kubelet reads it: the first document, with the booleans and merge keys of YAML 1.1.

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

/// Errors give the line and the cause. The crate bounds what aliases may expand to.
pub fn first_document(text: &str) -> Result<Value> {
    first_document_if_any(text)?.context("it is empty")
}

pub fn first_document_if_any(text: &str) -> Result<Option<Value>> {
    let mut options = Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    // A snippet would quote the file, which may hold secrets.
    options.with_snippet = false;
    let document = serde_saphyr::read_with_options(&mut text.as_bytes(), options).next();
    document.transpose().map_err(|error| {
        let line = error
            .location()
            .map(|location| format!("line {}: ", location.line()))
            .unwrap_or_default();
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        anyhow!("{line}not valid YAML or JSON: {cause}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_would_exhaust_the_memory_or_the_stack_are_refused() {
        let doubling: String =
            (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        assert!(
            first_document(&format!("a0: &a0 x\n{doubling}"))
                .unwrap_err()
                .to_string()
                .contains("Nodes")
        );
        assert!(first_document(&"- ".repeat(5000)).unwrap_err().to_string().contains("Depth"));
    }
}
